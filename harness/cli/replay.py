"""`replay`: put the real loop into each recorded state, and see if it decides the same.

Every effect is announced in the journal before it happens. So a journal that raises at each
announcement is all it takes to run the loop with no model and no effects.
"""

import os
from argparse import Namespace
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness import evaluator, logger
from harness.app.prepare import Plan, check_policy_names, read_policy
from harness.cli.console import latest_header
from harness.config import Config, Limits, ModelConfig, PolicyFile
from harness.errors import Halt, ModelFailure
from harness.history import Call
from harness.logger import Event, Journal, of_type
from harness.models.base import Model
from harness.policy import Policy
from harness.runner import Conversation
from harness.services import Run
from harness.system.project import Project
from harness.system.workspace import Workspace
from harness.task import Task
from harness.tools import Tool
from harness.util.deadline import Clock
from harness.util.secrets import Secrets
from harness.util.text import one_line

DECISIONS = ("model_request", "tool_call", "stuck")


class _Announced(BaseException):
    """The loop is about to have an effect."""


class _Rehearsal(Journal):
    """Notes the loop's decisions without applying them: state comes from the record alone."""

    def __init__(self) -> None:
        super().__init__(Path(os.devnull), Secrets(), Clock())
        self.decided: list[Event] = []

    def write(self, type: str, **fields: Any) -> Event:
        if type in DECISIONS:
            self.decided.append({"type": type, **fields})
        if type in ("model_request", "tool_started"):
            raise _Announced
        return fields


def replay(args: Namespace) -> int:
    project = Project.find(args.config)
    folder = project.run(args.run)
    events = logger.read(folder / logger.FILE_NAME)
    added = {args.policy: read_policy(Path(args.policy))} if args.policy else {}
    replayer = _Replayer(project, folder, added)
    for line, recorded in enumerate(events, 1):
        if recorded["type"] in (*DECISIONS, "run_finished"):
            then, now = _in_words(recorded), replayer.decide(recorded)
            # A question that an added policy would spare is not a call that it would stop.
            spared = added and then.startswith("ask ") and now.startswith("allow ")
            if then.partition(" (")[0] != now.partition(" (")[0] and not spared:
                print(
                    f"differs at line {line} of the journal\n  recorded: {then}\n  replayed: {now}"
                )
                return 1
        replayer.apply(recorded)
    print(f"same: all {len(of_type(events, *DECISIONS))} decisions of {folder.name}")
    return 0


def _in_words(event: Event) -> str:
    """What stands in brackets explains a decision, and is no part of it."""
    if event["type"] == "tool_call":
        return one_line(f"{event['action']} {event['tool']} ({event['about']}: {event['reason']})")
    if event["type"] == "run_finished":
        return f"end as {event['outcome']}"
    return "ask the model" if event["type"] == "model_request" else "stop the repeating model"


class _Replayer:
    def __init__(self, project: Project, folder: Path, added: dict[str, PolicyFile]) -> None:
        self._project, self._folder, self._added = project, folder, added
        self._journal = _Rehearsal()
        self._talks: dict[str, Conversation] = {}
        self._code_calls: dict[str, Event] = {}
        self._foreseen: dict[str, list[Event]] = {}

    def apply(self, event: Event) -> None:
        if event["type"] in ("run_started", "run_resumed"):
            self._begin(event)
        self._journal.apply(event)
        if event["type"] == "tools_added":
            self._run.tools.update({facts["name"]: Tool(**facts) for facts in event["tools"]})
        elif event["type"] == "code_call":
            self._code_calls[event["id"]] = event
        elif event["type"] == "conversation":
            self._talks[event["conversation"]] = self._conversation(event)
        elif event["type"] == "turn":
            self._foreseen.pop(event["conversation"], None)

    def decide(self, recorded: Event) -> str:
        if recorded["type"] == "run_finished":
            return f"end as {self._outcome(recorded['outcome'])}"
        talk = self._talks[recorded["conversation"]]
        asked = self._code_calls.get(recorded.get("id", ""))
        foreseen = [] if asked else self._foreseen.setdefault(talk.name, [])
        if not foreseen:  # one step may decide several calls
            self._journal.decided = foreseen
            try:
                with suppress(_Announced):
                    if asked:
                        call = Call(asked["id"], asked["tool"], asked["arguments"], by_code=True)
                        replace(talk, tools=asked["tools"]).admit(call)
                    elif talk.history.answer is None:
                        talk.step()
            except (Halt, ModelFailure) as halt:
                return f"stop ({halt})"
        return _in_words(foreseen.pop(0)) if foreseen else "end the turn"

    def _outcome(self, recorded: str) -> str:
        """What the checks saw is taken from the record. What follows from that is decided again."""
        events = self._journal.events
        checks = of_type(events[events.index(latest_header(events)) :], "checks")
        if not checks or recorded not in ("done", "not_done", "stuck"):
            return recorded
        return evaluator.outcome_of(checks[-1]["checks"], self._run.histories["main"].stuck)

    def _begin(self, header: Event) -> None:
        """A resumed run has its own config and policy, and inherits all that came before."""
        place, secrets = _workspace(header["workspace"]), self._journal.secrets
        layers = {f"{name} (added)": layer for name, layer in self._added.items()}
        layers |= {name: PolicyFile.model_validate(p) for name, p in header["policy"].items()}
        limits = Limits.model_construct(**header["config"]["budget"] | {"max_wall_seconds": None})
        config = Config(tools=dict.fromkeys(header["config"]["tools"])).model_copy(
            update={"budget": limits}
        )
        model, policy = Model(ModelConfig(), secrets), Policy(layers, place)
        plan = Plan(Path(), "", self._project, config, Task(), secrets, policy, place, model)
        plan.tools = {facts["name"]: Tool(**facts) for facts in header["tools"]}
        check_policy_names(replace(plan, policy=Policy(self._added, place)), plan.configured_tools)
        past, self._journal.events, self._journal.listeners = self._journal.events, [], []
        self._run = Run(plan, self._folder, self._journal, Clock(), yes=True)
        self._foreseen.clear()
        for event in past:
            self._journal.apply(event)

    def _conversation(self, opened: Event) -> Conversation:
        run, name = self._run, opened["conversation"]
        # Compaction comes from the record, so this model's context is never too small.
        settings = {"price": opened["price"], "max_tokens": opened["max_tokens"]}
        model = Model(ModelConfig(**settings, context_tokens=10**9), run.secrets)
        place = _workspace(opened["workspace"]) if "workspace" in opened else run.plan.workspace
        history = run.histories[name]
        return Conversation(run, name, model, opened["tools"], place, history, run.deadline)


def _workspace(facts: dict[str, Any]) -> Workspace:
    protected, hidden = (tuple(map(Path, facts[key])) for key in ("protected", "hidden"))
    editable = None if facts["editable"] is None else tuple(facts["editable"])
    forbidden = tuple(facts.get("forbidden", ()))
    return Workspace(Path(facts["root"]), protected, hidden, editable, forbidden)
