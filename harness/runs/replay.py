"""Put the real loop into each recorded state, and see if it decides the same.

Every effect is announced in the journal before it happens. So a journal that raises at each
announcement is all it takes to run the loop with no model and no effects.
"""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from harness import evaluator
from harness.approval import AlwaysYes
from harness.deadline import Clock
from harness.errors import Halt, ModelFailure
from harness.events import Event, latest_header, of_type
from harness.files.secrets import Secrets
from harness.formats.config import BudgetConfig, Config, ModelConfig, PolicyFile, policy_of
from harness.formats.task_file import TaskFile
from harness.formats.tool_files import LoadedTool
from harness.logger import Journal
from harness.models.base import Model
from harness.runs import validate
from harness.runs.checks import could_change_nothing
from harness.runs.context import Context
from harness.runs.plan import Plan
from harness.runs.project import Project
from harness.runs.services import Conversation, Services
from harness.text import one_line
from harness.tools import Call
from harness.workspace import Workspace

DECISIONS = ("model_request", "tool_call", "stuck")
NO_SECRETS = Secrets({})


class Difference(NamedTuple):
    line: int
    recorded: str
    replayed: str


def first_difference(
    project: Project, folder: Path, events: list[Event], added: dict[str, PolicyFile]
) -> Difference | None:
    """Replay a run, with the `added` policy layers on top of its own."""
    replayer = _Replayer(project, folder, added)
    for line, event in enumerate(events, 1):
        if event["type"] in (*DECISIONS, "run_finished"):
            recorded, replayed = _in_words(event), replayer.decide(event)
            # A question that an added policy would spare is not a call that it would stop.
            is_spared = added and recorded.startswith("ask ") and replayed.startswith("allow ")
            if _without_reason(recorded) != _without_reason(replayed) and not is_spared:
                return Difference(line, recorded, replayed)
        replayer.apply(event)
    return None


def _in_words(event: Event) -> str:
    match event["type"]:
        case "tool_call":
            reason = f"{event['about']}: {event['reason']}"
            return one_line(f"{event['action']} {event['tool']} ({reason})")
        case "model_request":
            return "ask the model"
        case "stuck":
            return "stop the repeating model"
    return f"end as {event['outcome']}"


def _without_reason(decision: str) -> str:
    """What stands in brackets explains a decision, and is no part of it."""
    return decision.partition(" (")[0]


class _Announced(BaseException):
    """The loop is about to have an effect."""


class _Rehearsal(Journal):
    """Notes the loop's decisions without applying them. State comes from the record alone."""

    def __init__(self) -> None:
        super().__init__(Path(os.devnull), clock=Clock())
        self.decided: list[Event] = []

    def write(self, type: str, **fields: Any) -> Event:
        if type in DECISIONS:
            self.decided.append({"type": type, **fields})
        if type in ("model_request", "tool_started"):
            raise _Announced
        return fields


class _Replayer:
    def __init__(self, project: Project, folder: Path, added: dict[str, PolicyFile]) -> None:
        self._project = project
        self._folder = folder
        self._added = added
        self._journal = _Rehearsal()
        self._conversations: dict[str, Conversation] = {}
        self._code_calls: dict[str, Event] = {}
        # One step may decide several calls. These wait, by conversation, for their recorded twins.
        self._foreseen: dict[str, list[Event]] = {}

    def apply(self, event: Event) -> None:
        """Move the state on by one recorded event."""
        if event["type"] in ("run_started", "run_resumed"):
            self._begin(event)
        self._journal.apply(event)
        match event["type"]:
            case "tools_added":
                self._services.tools.update(_tools(event))
            case "code_call":
                self._code_calls[event["id"]] = event
            case "conversation":
                self._conversations[event["conversation"]] = self._conversation(event)
            case "turn":
                self._foreseen.pop(event["conversation"], None)

    def decide(self, recorded: Event) -> str:
        """Say in words what the loop would do in the place of a recorded decision."""
        if recorded["type"] == "run_finished":
            return f"end as {self._outcome(recorded['outcome'])}"
        conversation = self._conversations[recorded["conversation"]]
        code_call = self._code_calls.get(recorded.get("id", ""))
        decisions = [] if code_call else self._foreseen.setdefault(conversation.name, [])
        if not decisions:
            self._journal.decided = decisions
            try:
                with suppress(_Announced):
                    _take_one_step(conversation, code_call)
            except (Halt, ModelFailure) as ending:
                return f"stop ({ending})"
        return _in_words(decisions.pop(0)) if decisions else "end the turn"

    def _outcome(self, recorded: str) -> str:
        """What the checks saw is taken from the record. What follows from that is decided again."""
        events = self._journal.events
        checks = of_type(events[events.index(latest_header(events)) :], "checks")
        if not checks or recorded not in ("done", "not_done", "stuck"):
            return recorded
        if recorded == "not_done" and could_change_nothing(events):
            return recorded
        return evaluator.outcome_of(checks[-1]["checks"], self._services.histories["main"].stuck)

    def _begin(self, header: Event) -> None:
        """A resumed run has its own config and policy, and inherits all that came before."""
        plan = self._plan(header)
        validate.policy_names(policy_of(self._added, plan.workspace).layers, plan.configured_tools)
        past, self._journal.events = self._journal.events, []
        self._services = Services(plan, self._folder, self._journal, AlwaysYes(), Context)
        self._foreseen.clear()
        self._journal.restore(past)

    def _plan(self, header: Event) -> Plan:
        layers = {f"{name} (added)": layer for name, layer in self._added.items()}
        for name, layer in header["policy"].items():
            layers[name] = PolicyFile.model_validate(layer)
        limits = BudgetConfig.model_construct(
            **header["config"]["budget"] | {"max_wall_seconds": None}
        )
        config = Config(tools=dict.fromkeys(header["config"]["tools"]))
        workspace = Workspace.from_journal(header["workspace"])
        model = Model(ModelConfig(), NO_SECRETS)
        return Plan(
            file=Path(),
            source="",
            project=self._project,
            config=config.model_copy(update={"budget": limits}),
            task=TaskFile(),
            secrets=NO_SECRETS,
            policy=policy_of(layers, workspace),
            layers=layers,
            workspace=workspace,
            model=model,
            other_model=lambda spec: model,
            tools=_tools(header),
        )

    def _conversation(self, opened: Event) -> Conversation:
        services, name = self._services, opened["conversation"]
        # Compaction comes from the record, so this model's context is never too small.
        config = ModelConfig(
            price=opened["price"], max_tokens=opened["max_tokens"], context_tokens=10**9
        )
        workspace = services.plan.workspace
        if "workspace" in opened:
            workspace = Workspace.from_journal(opened["workspace"])
        adapter = services.adapter_for(name, Model(config, NO_SECRETS))
        return Conversation(services, name, adapter, opened["tools"], workspace, services.deadline)


def _take_one_step(conversation: Conversation, code_call: Event | None) -> None:
    if code_call:
        call = Call(code_call["id"], code_call["tool"], code_call["arguments"], by_code=True)
        call.broken = code_call.get("broken")
        replace(conversation, allowed_tools=code_call["tools"]).admit(call)
    elif conversation.history.answer is None:
        conversation.step()


def _tools(event: Event) -> dict[str, LoadedTool]:
    return {recorded["name"]: LoadedTool(**recorded) for recorded in event["tools"]}
