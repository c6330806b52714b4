"""A back end is `provider:tier:label[:model[:reasoning_effort]]`."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from harness.errors import InputError
from harness.models import prices as catalogue
from harness.models.providers import BACKENDS, HOSTED_DEFAULTS
from harness.services import Plan
from harness.util.inputs import nearest, suggest

FORM = "provider:tier:label[:model[:reasoning_effort]]"
TIERS = ("full", "mini")
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
CLIS = ("codex", "copilot", "gemini-cli", "opencode")
ALIASES = {"gemini": "gemini-cli", "gemini-api": "gemini"}


class Backend(NamedTuple):
    spec: str
    provider: str
    tier: str
    label: str
    name: str
    effort: str

    @property
    def model(self) -> dict[str, str]:
        """As keys of the config's `model` section."""
        keys = {"provider": self.provider, "name": self.name, "reasoning_effort": self.effort}
        return {key: value for key, value in keys.items() if value}


def parse(spec: str) -> Backend:
    pieces = [piece.strip() for piece in spec.split(":")]
    try:
        if len(pieces) < 3 or not all(pieces[:3]):
            raise ValueError(f"write {FORM}")
        provider, tier, label = _provider(pieces[0].lower()), pieces[1].lower(), pieces[2]
        if tier not in TIERS:
            raise ValueError(f"the tier must be full or mini, not '{pieces[1]}'")
        if not re.fullmatch(r"\w[\w.-]{0,49}", label):
            raise ValueError("a label names files, so use up to 50 letters, digits, . _ or -")
        return Backend(spec, provider, tier, label, *_model_and_effort(provider, pieces[3:]))
    except ValueError as error:
        raise InputError(f"back end '{spec}': {error}") from None


def _provider(word: str) -> str:
    ours = sorted({*ALIASES, *HOSTED_DEFAULTS, *BACKENDS})
    if word not in ours and word not in catalogue.providers():
        raise ValueError(f"no provider '{word}'; {suggest(word, ours)}")
    return ALIASES.get(word, word)


def _model_and_effort(provider: str, pieces: list[str]) -> tuple[str, str]:
    """A model's name may hold colons, so the last piece is the effort only if it is one."""
    if len(pieces) < 2:
        return "".join(pieces), ""
    name, last = ":".join(pieces[:-1]), pieces[-1].lower()
    if last in (*EFFORTS, ""):
        return name, last
    takes_colons = provider not in CLIS or provider == "opencode"
    if not name or not takes_colons or nearest(last, EFFORTS, 0.75):
        raise ValueError(f"no reasoning effort '{pieces[-1]}'; {suggest(last, EFFORTS)}")
    return ":".join(pieces), ""


def parse_solvers(specs: Sequence[str]) -> tuple[Backend, ...]:
    solvers = tuple(map(parse, specs))
    labels = [solver.label.lower() for solver in solvers]  # some disks ignore letter case
    if repeated := next((label for label in labels if labels.count(label) > 1), None):
        raise InputError(f"two solvers have the label '{repeated}'; give each its own")
    for tier in TIERS:
        if all(solver.tier != tier for solver in solvers):
            raise InputError(
                f"no solver has the tier {tier}, and a gap needs both; --solver-backend replaces"
                " all the default solvers, so give it once for each"
            )
    return solvers


def problems(plan: Plan, backends: Sequence[Backend]) -> str | None:
    """All that this machine lacks, at once. Raises InputError for what no machine could run."""
    found = []
    for backend in backends:
        try:
            found.append(plan.other_model(backend.model).problem())
        except InputError as error:
            raise InputError(f"back end '{backend.spec}': {error}") from None
    return "\n".join(dict.fromkeys(filter(None, found))) or None
