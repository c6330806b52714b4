"""A whole run, built by hand from the core alone. Try it with `python docs/by_hand.py`."""

import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))  # so that it runs in a bare clone

from harness import report
from harness.approval import Nobody
from harness.budget import Limits
from harness.errors import ending_of_work
from harness.evaluator import Evaluator
from harness.logger import Journal
from harness.model import Scripted
from harness.policy import Layer, Policy, Rule
from harness.run import Run
from harness.runner import Conversation, run_until_done
from harness.task import Criterion, Task
from harness.tools import Tool
from harness.workspace import Workspace


def write_file(path, content):
    Path(path).write_text(content)  # The gate has judged this path, and made it absolute.
    return "Written."


def script(messages):
    """It stands in for a model: a forbidden call, a wrong one, a false claim, and a right call."""
    replies = [
        ("write_file", {"path": "diary.md", "content": "Hello"}),
        ("write_file", {"path": "hello.md", "content": "Goodbye"}),
        "Done.",
        ("write_file", {"path": "hello.md", "content": "Hello"}),
        "Now it is done.",
    ]
    return replies[sum(message["role"] == "assistant" for message in messages)]


def show(event):
    if line := report.describe(event):
        print(line)


folder = Path(tempfile.mkdtemp(prefix="by-hand-", dir=".")).resolve()
workspace = Workspace(folder / "workspace")
workspace.root.mkdir()

greets = Criterion('hello.md contains "Hello"', "contains", "hello.md", "Hello")
task = Task("Write a greeting to hello.md.", [greets])
texts = {"path": {"type": "string"}, "content": {"type": "string"}}
schema = {"type": "object", "properties": texts, "required": list(texts)}
tool = Tool("write_file", "Write a text file.", schema, write_file)
policy = Policy({"my rules": Layer(rules=[Rule("write_file", "deny", path="diary.md")])}, workspace)
limits = Limits(max_llm_calls=10)
model = Scripted(script)

journal = Journal(folder / "journal.jsonl")
journal.subscribe(show)
run = Run(journal, [tool], policy, limits, Nobody())
journal.begin(run=folder.name, model=model.label, config={"budget": asdict(limits)})
conversation = Conversation.open(run, model, system="Do the task with your tools.")
evaluator = Evaluator(task, workspace, journal)
journal.finish(ending_of_work(lambda: run_until_done(conversation, task.prompt(), evaluator)))
(folder / "report.md").write_text(report.markdown(journal.events, report.sections(journal.events)))
