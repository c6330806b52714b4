"""Parse and check back ends. A back end names the model that plays one role.

It is written `provider:tier:label[:model[:reasoning_effort]]`, as in `ollama:mini:small:qwen3:4b`.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from harness.errors import InputError
from harness.formats.inputs import nearest, suggest
from harness.models import prices
from harness.models.providers import BACKENDS, HOSTED_DEFAULTS
from harness.runs.plan import Plan

FORM = "provider:tier:label[:model[:reasoning_effort]]"
TIERS = ("full", "mini")
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
CLIS = ("codex", "copilot", "gemini-cli", "opencode")
ALIASES = {"gemini": "gemini-cli", "gemini-api": "gemini"}
LABEL = re.compile(r"\w[\w.-]{0,49}")


class Backend(NamedTuple):
    spec: str  # as the user wrote it
    provider: str
    tier: str
    label: str
    model_name: str  # empty for the provider's default
    effort: str  # empty for the model's default

    @property
    def model(self) -> dict[str, str]:
        """The back end as keys of the config's `model` section."""
        keys = {"provider": self.provider}
        if self.model_name:
            keys["name"] = self.model_name
        if self.effort:
            keys["reasoning_effort"] = self.effort
        return keys


def parse(spec: str) -> Backend:
    """Raises InputError, which quotes the spec and says what is wrong with it."""
    pieces = [piece.strip() for piece in spec.split(":")]
    try:
        if len(pieces) < 3 or "" in pieces[:3]:
            raise ValueError(f"write {FORM}")
        provider = _provider(pieces[0].lower())
        tier = pieces[1].lower()
        if tier not in TIERS:
            raise ValueError(f"the tier must be full or mini, not '{pieces[1]}'")
        label = pieces[2]
        if not LABEL.fullmatch(label):
            raise ValueError("a label names files, so use up to 50 letters, digits, . _ or -")
        model_name, effort = _model_and_effort(provider, pieces[3:])
    except ValueError as error:
        raise InputError(f"back end '{spec}': {error}") from None
    return Backend(spec, provider, tier, label, model_name, effort)


def _provider(word: str) -> str:
    """Return the harness's name for a provider. Here `gemini` means the CLI, and not the API."""
    common = sorted({*ALIASES, *HOSTED_DEFAULTS, *BACKENDS})
    if word not in common and word not in prices.providers():
        raise ValueError(f"no provider '{word}'; {suggest(word, common)}")
    return ALIASES.get(word, word)


def _model_and_effort(provider: str, pieces: list[str]) -> tuple[str, str]:
    """Take the last piece as the effort only if it is one, since a model's name may hold colons."""
    if not pieces:
        return "", ""
    if len(pieces) == 1:
        return pieces[0], ""
    name = ":".join(pieces[:-1])
    last = pieces[-1].lower()
    if last in EFFORTS or last == "":
        return name, last

    names_may_hold_colons = provider not in CLIS or provider == "opencode"
    misspelt_effort = nearest(last, EFFORTS, 0.75)
    if not name or not names_may_hold_colons or misspelt_effort:
        raise ValueError(f"no reasoning effort '{pieces[-1]}'; {suggest(last, EFFORTS)}")
    return ":".join(pieces), ""


def parse_solvers(specs: Sequence[str]) -> tuple[Backend, ...]:
    """Parse the solvers, which need different labels and must cover both tiers."""
    solvers = tuple(parse(spec) for spec in specs)
    # Compare labels in lower case, because they name files and some disks ignore letter case.
    labels = [solver.label.lower() for solver in solvers]
    for label in labels:
        if labels.count(label) > 1:
            raise InputError(f"two solvers have the label '{label}'; give each its own")
    tiers = {solver.tier for solver in solvers}
    for tier in TIERS:
        if tier not in tiers:
            raise InputError(
                f"no solver has the tier {tier}, and a gap needs both; --solver-backend replaces"
                " all the default solvers, so give it once for each"
            )
    return solvers


def problems(plan: Plan, backends: Sequence[Backend]) -> str | None:
    """Name every key and CLI that this machine lacks, so that they can be fixed in one go.

    Raises InputError for a back end that no machine could run.
    """
    found = []
    for backend in backends:
        try:
            problem = plan.other_model(backend.model).problem()
        except InputError as error:
            raise InputError(f"back end '{backend.spec}': {error}") from None
        if problem and problem not in found:
            found.append(problem)
    if not found:
        return None
    return "\n".join(found)
