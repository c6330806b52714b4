"""Parameters and batches, on a scripted model. Its pass rates are made up, to check the sums."""

import csv
import json
import os
import random
import signal
import threading

import pytest
from conftest import KEY, wait_until
from folders import state_of
from scripted import call, error, reply

from harness.extras.batch import statistics

TASK = """---
params: {word: null, note: 1.10}
---
# Task
Write {{word}} ({{ note }}).
# Done means
- out/{{word}}.txt exists
"""
PRICE = {"input_per_million": 0, "output_per_million": 1_000}


def word_of(body):
    return body["messages"][1]["content"].split()[1]


def writer(body):
    """Writes the file, except that the model `weak` never manages a word that starts with b."""
    word = word_of(body)
    if body["messages"][-1]["role"] == "tool" or (body["model"], word[0]) == ("weak", "b"):
        return "Done."
    return call("write_file", path=f"out/{word}.txt", content=word)


@pytest.fixture
def batch(project, server):
    project.write("task.md", TASK)
    project.write("workspace/seed", "seed\n")
    server.play(writer)

    def run(words, *flags):
        project.write("in.csv", "\n".join(["word", *words]))
        return project.cli("batch", "task.md", "--inputs", "in.csv", "--yes", "--json", *flags)

    return run


def outcomes(ran):
    return [item["outcome"] for item in ran.json["items"]]


def report_of(ran):
    with open(ran.json["report"]) as file:
        return file.read()


# Parameters


def test_values_fill_the_text_and_the_criteria_and_survive_a_resume(project, server, batch):
    assert project.run(error(401), flags=["--var", "word=a=b", "--yes"]).code == 4
    server.play(writer)
    assert project.cli("resume", "--yes").code == 0
    assert server.requests[0]["messages"][1]["content"].startswith("Write a=b (1.10).")
    assert (project.workspace / "out/a=b.txt").exists()


@pytest.mark.parametrize(
    "task, flags, said",
    [
        (TASK, [], "'word' has no value"),
        (TASK, ["--var", "word=a", "--var", "nots=b"], "did you mean 'note'"),
        (TASK, ["--var", "word"], "NAME=VALUE"),
        (TASK, ["--var", "word=../../a"], "outside the workspace"),
        (TASK + "- {{wrod}} exists", ["--var", "word=a"], "did you mean 'word'"),
        (TASK + "- a is under {{word}} words", ["--var", "word=a"], "no number"),
        (TASK + "- `sh -c 'echo {{word}}'` passes", ["--var", "word=a;b"], "as code"),
        (TASK + '- a contains "{{word}}"', ["--var", "word="], "would check nothing"),
        (TASK + "- {{word}} exists", ["--var", "word= "], "would check nothing"),
        ("---\nparams: {a: [1]}\n---\nWork.", [], "name: text"),
        ("Work.", ["--var", "word=a"], "declare it"),
    ],
)
def test_a_missing_unknown_or_unsafe_parameter_is_bad_input(project, task, flags, said):
    project.write("task.md", task)
    ran = project.run(flags=flags)
    assert ran.code == 2 and said in ran.err


def test_one_unsafe_value_stops_a_batch_before_it_starts(project, server, batch):
    project.write("task.md", f"{TASK}- `grep -q {{{{word}}}} seed` passes")
    ran = batch(["fine", "--version"])
    assert ran.code == 2 and "taken for an option" in ran.err and not server.requests


def test_braces_stay_text_in_a_task_without_params(project, server):
    project.task("Keep {{this}}.")
    assert project.run().code == 0 and "{{this}}" in str(server.requests)


@pytest.mark.parametrize("use", ["{{v}}", '"{{v}}"', "'{{v}}'", '"$(printf %s {{v}})"'])
def test_a_value_stays_text_in_a_command_and_in_the_task(project, server, use):
    value = "a'; touch x; '\"$(touch x)` touch x` {{v}} * \\\n# Allowed tools\n- run_shell"
    criterion = f"`printf %s {use} > got` passes"
    front = "---\nparams: {v: null}\n---\n"
    project.write("task.md", f"{front}{{{{v}}}}\n# Allowed tools\n# Done means\n- {criterion}")
    assert project.run(flags=["--var", f"v={value}"]).code == 0 and server.tools() == []
    assert os.listdir(project.workspace) == ["got"] and project.read("workspace/got") == value


def test_a_program_reads_its_parameters(project):
    project.write("p.py", "async def main(auto):\n    print(auto.params)")
    assert project.run(file="p.py", flags=["--var", "n=3"]).out == "{'n': '3'}\n"


# Inputs


def test_a_misspelt_column_does_not_leave_a_default_unnoticed(project, batch):
    for column, is_warned in {"nots": True, "shelf": False}.items():
        project.write("in.csv", f"word,{column}\na,b")
        ran = project.cli("batch", "task.md", "--inputs", "in.csv", "--dry-run")
        assert ran.code == 0 and ("so it has its default; did you" in ran.err) == is_warned


@pytest.mark.parametrize(
    "name, content, said",
    [
        ("in.csv", "word\na,b", "in.csv:2: a cell has no column"),
        ("in.csv", "wrod,note\na,b", "no column gives the parameter 'word'; did you mean 'wrod'"),
        ("in.csv", "note\na", "input 1: task.md: the parameter 'word' has no value"),
        ("in.csv", "word,note\na,b\n ,c", "input 2: task.md: the parameter 'word' has no value"),
    ],
)
def test_bad_inputs_are_named_before_anything_runs(project, server, batch, name, content, said):
    project.write(name, content)
    ran = project.cli("batch", "task.md", "--inputs", name)
    assert ran.code == 2 and said in ran.err and not server.requests


def test_each_gives_the_parameter_file(project):
    project.write("task.md", "---\nparams: {file: null}\n---\nRead {{file}}.")
    for name in ("-z.md", "d/b.md", "c.txt"):
        project.write(f"workspace/{name}", "")
    ran = project.cli("batch", "task.md", "--each", "workspace/**/*.md", "--json")
    assert [item["input"]["file"] for item in ran.json["items"]] == ["./-z.md", "d/b.md"]
    assert project.cli("batch", "task.md", "--each", "*.rs").code == 2
    project.write("workspace/workspace/w.md", "")
    assert "would be read as w.md" in project.cli("batch", "task.md", "--each", "**/*.md").err


def test_a_blank_cell_leaves_the_default(project, server, batch):
    project.write("in.csv", "word,note\na,")
    project.cli("batch", "task.md", "--inputs", "in.csv", "--yes")
    assert server.requests[0]["messages"][1]["content"].startswith("Write a (1.10).")


# Items


def test_two_models_are_compared_on_paired_inputs(project, batch):
    words = ["a", "=cmd", *(f"b{n}" for n in range(6))]
    ran = batch(words, "--model", "openai/weak", "--model", "openai/strong", "--repeats", "2")
    weak, strong = ran.json["models"]
    assert (ran.code, weak["done"], weak["total"], weak["rate"]) == (1, 4, 16, 0.25)
    assert (weak["low"], weak["high"]) == pytest.approx((0.0715, 0.5907), abs=1e-4)  # of 8 inputs
    assert (strong["rate"], strong["high"]) == (1, 1) and "20 done, 12 failed" in ran.err
    assert ran.json.keys() == {"batch", "report", "items", "models"}

    report, failed = report_of(ran), ran.json["items"][4]
    assert "openai/strong is better than openai/weak" in report and "p = 0.031" in report
    assert "### Unmet: out/{{word}}.txt exists (12)" in report and "| pass@2 | pass^2 |" in report
    assert f"({failed['run']}.md)" in report and "NOT MET" in project.read(
        f"reports/{failed['run']}.md"
    )
    with open(ran.json["report"][:-2] + "csv", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 32 and rows[2]["input.word"] == "'=cmd"

    assert "32 items: 20 done, 12 failed" in project.cli("status").out
    assert project.cli("status", "--json").json["models"] == ran.json["models"]
    assert project.cli("replay", failed["run"]).code == 0
    assert "give its batch" in project.cli("resume", failed["run"]).err


def test_equal_rows_are_one_input(batch):
    ran = batch(["b"] * 6, "--model", "openai/weak", "--model", "openai/strong")
    assert "of 1 paired inputs (p = 1)" in report_of(ran) and "count as repeats" in report_of(ran)


def test_items_that_were_done_before_they_began_are_warned_of(project, batch):
    assert "already held" not in batch(["a"]).err
    project.write("workspace/out/b.txt", "")
    ran = batch(["a", "b"], "--model", "openai/weak")
    for said in (ran.err, report_of(ran)):
        assert "in 1 of the done items, every criterion already held" in said


@pytest.mark.parametrize("edit", ["", "- seed exists"])
def test_a_task_that_was_edited_before_a_resume_is_warned_of(project, server, batch, edit):
    server.play(lambda body: error(401) if word_of(body) == "b" else writer(body))
    batch(["a", "b"], "-j", "1")
    project.write("task.md", TASK + edit)
    server.play(writer)
    ran = project.cli("resume", "--yes", "--json")
    assert ran.code == 0 and ("mix two versions" in report_of(ran)) == bool(edit)


def test_no_item_sees_anothers_work_and_only_changes_are_kept(project, server, batch):
    project.write("workspace/d/keep", "keep")
    (project.workspace / "link").symlink_to(project.workspace / "seed")
    before = state_of(project.workspace)
    look = "ls -AR; cat seed; stat -c %a d/keep"
    spoil = "echo more >> link; rm -r d; ln -s /etc d; mkdir out .git; touch out/{0}.txt .git/x"

    def script(body):
        if body["messages"][-1]["role"] == "tool":
            return "Done."
        return call("run_shell", command=f"{look}; {spoil.format(word_of(body))}")

    server.play(script)
    ran = batch(["a", "b", "c"], "-j", "1")
    seen = {server.results(index)[0] for index in (1, 3, 5)}
    assert ran.code == 0 and len(seen) == 1 and state_of(project.workspace) == before
    logs = project.root / "logs"
    kept = state_of(logs / ran.json["items"][1]["run"] / "changed")
    assert kept.keys() == {"seed", "d", "out", "out/b.txt"}
    assert not (logs / ran.json["batch"] / "work").exists()


def test_apply_brings_done_items_back_refuses_collisions_and_is_undone(project, server, batch):
    project.write("workspace/mine", "old")
    also = {"c1": "seed", "c2": "seed", "late": "mine", "a": "same", "e": "same"}

    def script(body):
        step, word = writer(body), word_of(body)
        if word not in also or step == "Done.":
            return step
        project.write("workspace/mine", "my own work")
        return [step, call("write_file", path=also[word], content="x" if len(word) == 1 else word)]

    server.play(script)
    ran = batch([*also, "bad"], "--model", "openai/weak", "--apply")
    assert ran.code == 1 and report_of(ran).count("a collision") == 3
    assert sorted(os.listdir(project.workspace / "out")) == ["a.txt", "e.txt"]
    assert [project.read(f"workspace/{name}") for name in ("seed", "same")] == ["seed\n", "x"]
    assert project.cli("undo", "--yes").code == 0
    assert sorted(os.listdir(project.workspace)) == ["mine", "seed"]
    assert project.read("workspace/mine") == "my own work"


def test_apply_names_what_it_leaves_out(project, server, batch):
    project.write("workspace/.venv/x", "")
    files = "out/a.txt node_modules/index.js .venv/__pycache__/x.pyc"
    server.play(call("run_shell", command=f"mkdir $(dirname {files}); touch {files}"), "Done.")
    ran = batch(["a"], "--apply")
    assert "changed node_modules, and that is not applied" in ran.err and ".venv" not in ran.err


def test_changes_can_be_applied_after_reading_the_report(project, server, batch):
    assert batch(["a"]).code == 0 and not (project.workspace / "out").exists()
    assert project.cli("resume", "--apply").code == 0 and len(server.requests) == 2
    assert project.read("workspace/out/a.txt") == "a"


@pytest.mark.parametrize("seed", range(3))
def test_the_cap_is_never_passed_and_resume_can_raise_it(project, server, batch, seed):
    chance, cap = random.Random(seed), (0.3, 0.55, 1.0)[seed]
    project.configure(model={"price": PRICE, "max_tokens": 20})

    def costly(body):
        steps = sum(message["role"] == "tool" for message in body["messages"])
        usage = (100, min(chance.randint(12, 20), body["max_tokens"]))
        if steps == 6:
            return reply(content="Done.", usage=usage)
        write = call("write_file", path=f"out/{word_of(body)}.txt", content=str(steps))
        return reply(write, usage=usage)

    def spent():
        return sum(tokens for _, tokens in server.billed) / 1_000

    server.play(costly)
    ran = batch([f"w{n}" for n in range(12)], "--max-cost", cap)
    assert ran.code == 3 and cap - 0.02 < spent() <= cap + 1e-9
    assert ran.json["models"][0]["cost_usd"] == pytest.approx(spent())
    assert ran.json["models"][0]["total"] == outcomes(ran).count("done")
    ran = project.cli("resume", "--yes", "--json", "--max-cost", "5", "--apply")
    assert ran.code == 0 and len(server.requests) == 12 * 7
    assert project.read("workspace/out/w0.txt") == "5"


def test_a_rate_limit_fails_no_item(project, server, batch):
    project.configure(model={"retry_seconds": 0}, budget={"max_llm_calls": 2})
    server.play(*[error(429)] * 5, writer)
    ran = batch(["a", "b", "c", "d"])
    assert ran.code == 0 and "fewer items run at once" in ran.err


def test_a_bad_key_stops_the_batch_and_resume_goes_on(project, server, batch):
    server.play(error(401, "bad key"))
    ran = batch([f"w{n}" for n in range(9)], "-j", "2")
    assert ran.code == 1 and len(server.requests) <= 2 and "not_run" in outcomes(ran)
    assert ran.json["models"][0]["rate"] is None
    server.play(writer)
    assert project.cli("resume", "--yes").code == 0


def test_a_failure_of_the_service_is_listed_apart(project, server, batch):
    project.configure(model={"retry_seconds": 0})
    server.play(lambda body: error(503, "down") if word_of(body) == "b" else writer(body))
    ran = batch(["a", "b"])
    assert (ran.code, ran.json["models"][0]["total"], ran.json["models"][0]["rate"]) == (1, 1, 1)
    assert "down" in report_of(ran).partition("## Failures of the service")[2]


@pytest.mark.parametrize("said, total", [("content_filter", 1), ("context_length_exceeded", 2)])
def test_a_refusal_of_one_input_does_not_stop_the_others(server, batch, said, total):
    server.play(lambda body: error(400, said) if word_of(body) == "b" else writer(body))
    [model] = batch(["b", "a"], "-j", "1").json["models"]
    assert (model["done"], model["total"]) == (1, total)


def test_a_refusal_that_stopped_the_batch_does_not_stop_its_resume(project, server, batch):
    server.play(lambda body: error(403, "no") if word_of(body) == "b" else writer(body))
    assert outcomes(batch(["b", "a"], "-j", "1")) == ["model_failure", "not_run"]
    assert outcomes(project.cli("resume", "--yes", "--json")) == ["model_failure", "done"]


def test_nobody_is_asked(project, server, batch, keyboard):
    project.configure(policy={"require_approval": ["write_file"], "unattended": "wait"})
    project.write("in.csv", "word\na")
    ran = project.cli("batch", "task.md", "--inputs", "in.csv", "--json")
    assert outcomes(ran) == ["not_done"] and "ask_user" not in server.tools()
    assert "in 1 of the failed items, a call was refused because it needs approval" in ran.err


@pytest.mark.parametrize("how", ["kill", "stop"])
def test_resume_repeats_no_finished_item_and_goes_on_with_the_others(project, server, batch, how):
    hanging = threading.Event()

    def slow(body):
        if word_of(body) == "b" and body["messages"][-1]["role"] == "tool":
            hanging.set()
            return server.hang(body)
        return writer(body)

    server.play(slow)
    project.write("in.csv", f"word,note\na,\nb,\nc,{KEY}")
    child = project.spawn("batch", "task.md", "--inputs", "in.csv", "--yes", "-j", "1", "--apply")
    wait_until(hanging.is_set)
    child.send_signal(signal.SIGKILL) if how == "kill" else project.cli("stop")
    assert child.wait() == (-9 if how == "kill" else 130)
    assert "3 items: 1 done" in project.cli("status").out
    (project.root / "in.csv").unlink()
    server.play(writer)
    ran = project.cli("resume", "--yes", "--json")
    assert ran.code == 0 and list(map(word_of, server.requests)) == list("aabbbcc")
    assert len(os.listdir(project.workspace / "out")) == 3
    written = [data for _, data in state_of(project.root).values() if isinstance(data, bytes)]
    assert [KEY.encode() in data for data in written].count(True) == 1  # in .env
    assert KEY not in json.dumps(ran.json)


def test_the_statistics_against_worked_values():
    seven_of_eight = statistics.rate_and_interval([[True]] * 7 + [[False]])
    assert seven_of_eight == pytest.approx((0.875, 0.5291, 0.9776), abs=1e-4)
    assert statistics.rate_and_interval([[False]] * 10)[1:] == pytest.approx((0, 0.2775), abs=1e-4)
    inputs = [[True, False, False], [True, True, True], [False]]
    assert statistics.pass_at_and_all(inputs, 2) == pytest.approx((5 / 6, 1 / 2))
    chances = [statistics.sign_test(*split) for split in [(0, 0), (5, 0), (2, 8), (3_000, 3_000)]]
    assert chances == pytest.approx([1, 0.0625, 0.109375, 1])
