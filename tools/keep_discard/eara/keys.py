"""Every key of eara.yaml that has a meaning here, in both of its dialects."""

import shlex
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

from harness.formats.config import Amount, Count, Section, Size, Word, one_of
from harness.formats.inputs import nearest

TYPO_LIKENESS = 0.8
STANDARD_GATES = ("build", "lint", "test", "no_regression")  # in the order in which they run
Number = Annotated[float, Field(allow_inf_nan=False)]
Positive = Annotated[Amount, Field(gt=0)]
Text = Annotated[str, Field(pattern=r"^[^\x00]*$")]
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
DEFAULT_IMAGE = "runpod/pytorch:2.1.0-py3.10-cuda11.8.0-devel-ubuntu22.04"  # as in eARA
FIRST_VERSION = {"minimal": "normal", "standard": "normal", "strict": "ultra", "paranoid": "ultra"}


def _current_profile_name(name: Any) -> Any:
    return FIRST_VERSION.get(str(name), name)


def _as_strictness_section(value: Any) -> Any:
    """Read `strictness: ultra` as short for `strictness: {profile: ultra}`."""
    if isinstance(value, dict):
        return value
    return {"profile": value}


Profile = Annotated[str, one_of("normal", "ultra"), BeforeValidator(_current_profile_name)]


class OpenSection(BaseModel):
    """A section that may have unknown keys. They get a warning, but a near miss is an error."""

    model_config = ConfigDict(extra="allow", defer_build=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _no_typos(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        for key in data.keys() - cls.model_fields.keys():
            meant = nearest(str(key), cls.model_fields, TYPO_LIKENESS)
            if meant:
                message = "unknown key '{key}'; did you mean '{meant}'?"
                raise PydanticCustomError("unknown_key", message, {"key": key, "meant": meant})
        return {str(key): value for key, value in data.items() if value is not None}


class Sampling(OpenSection):
    repeats: Size = 5  # samples of the baseline
    min_gain: Amount = 0
    holdout_command: Word | None = None
    vary_seed: bool | None = (
        None  # true gives SEED alone; by default Python's seeds are shifted too
    )
    hidden: list[Word] = []
    feedback_files: list[Word] = []


class Metric(Sampling):
    name: Word
    direction: Annotated[str, one_of("lower", "higher", "pass")]
    collect_command: Word
    baseline: Number | None = None
    target: Number | None = None
    timeout_seconds: Positive | None = None


class Training(Metric):
    """A metric of the training dialect. No key of the current one sets these fields."""

    results_file: str
    log_file: str
    time_budget_minutes: float


class CommandGate(Section):
    command: Word | None = None
    required: bool = True
    description: str = ""
    timeout_seconds: Positive | None = None


class CustomGate(CommandGate):
    name: Word
    command: Word


class ThresholdGate(Section):
    name: Word
    metric: Word
    threshold: Word  # an operator, and then a number or another metric's name
    required: bool = True
    description: str = ""


class Switch(Section):
    enabled: bool | None = None
    required: bool = True


class ReviewGate(Switch):
    type: str = "subagent"
    prompt_template: str = ""


def _is_threshold(gate: Any) -> bool:
    return isinstance(gate, dict) and ("metric" in gate or "threshold" in gate)


class Gates(OpenSection):
    build: CommandGate = CommandGate()
    lint: CommandGate = CommandGate()
    test: CommandGate = CommandGate()
    no_regression: CommandGate = CommandGate()
    spec_compliance: ReviewGate = ReviewGate()
    test_before_ship: Switch = Switch()
    post_merge_verification: Switch = Switch()
    custom_gates: list[CustomGate] = []
    threshold_gates: list[ThresholdGate] = []  # gathered from the other keys

    @model_validator(mode="before")
    @classmethod
    def _self_named_gates(cls, data: Any) -> Any:
        """Turn each unknown key that has a `command` into a custom gate, and gather thresholds.

        Bare text is never run, because it may be English. It ends up in a warning instead.
        """
        if not isinstance(data, dict):
            return data
        custom_gates = data.get("custom_gates") or []
        if not isinstance(custom_gates, list):
            return data  # Validation will report it.
        gates: dict[str, Any] = {
            "custom_gates": [gate for gate in custom_gates if not _is_threshold(gate)],
            "threshold_gates": [gate for gate in custom_gates if _is_threshold(gate)],
        }
        for key, gate in data.items():
            if _is_threshold(gate):
                gates["threshold_gates"].append({"name": key, **gate})
            elif key == "threshold_gates" and isinstance(gate, list):
                gates[key] += gate
            elif key not in cls.model_fields and isinstance(gate, dict) and "command" in gate:
                gates["custom_gates"].append({"name": key, **gate})
            elif isinstance(gate, str):
                gates[f"{key} (text without `command:`)"] = gate
            else:
                gates.setdefault(key, gate)
        return gates


class Reviewer(Section):
    enabled: bool = True
    prompt_template: str = ""


class Calibration(Section):
    enabled: bool = False
    sample_size: Size = 3


class Reviewers(OpenSection):
    spec_compliance: Reviewer = Reviewer()
    code_quality: Reviewer = Reviewer()
    native_code: Reviewer = Reviewer()
    security: Reviewer = Reviewer()
    calibration: Calibration = Calibration()


class FileOverride(Section):
    pattern: Word
    policy: Annotated[str, one_of("elevated", "reduced")]
    reason: str = ""
    extra_reviewers: list[Word] = []


class Evidence(Section):
    require_quotes: bool = False
    require_line_numbers: bool = False
    require_file_sizes: bool = False


class Refinement(Section):
    enabled: bool = False
    max_iterations: Size = 3


class Contract(Section):
    enabled: bool = False
    contract_file: Word = ".eara-contract.md"


class Rosters(Section):
    enabled: bool = True
    pre_commit_agents: list[Word] = []
    reviewer_agents: list[Word] = []
    post_commit_agents: list[Word] = []


class Review(OpenSection):
    default_policy: Annotated[str, one_of("none", "spec_only", "spec_and_quality", "full")] = "none"
    reviewers: Reviewers = Reviewers()
    per_file_overrides: list[FileOverride] = []
    evidence_requirements: Evidence = Evidence()
    iterative_refinement: Refinement = Refinement()
    contract_negotiation: Contract = Contract()
    agent_count_gate: Rosters = Rosters()


class Termination(Section):
    metric_target: Number | None = None
    max_iterations: Count | None = None
    time_budget_minutes: Positive | None = None  # of the whole run
    plateau: Size | None = None


class Behavior(Section):
    auto_commit_on_keep: bool = True
    auto_revert_on_discard: bool = True
    pause_on_gate_failure: bool = False
    never_stop: bool = False


class Collaborative(Section):
    enabled: bool = False
    instance_count: Size = 2
    shared_results_file: str = ""
    cross_pollination: bool = True


class Loop(OpenSection):
    collaborative: Collaborative = Collaborative()
    termination: Termination = Termination()
    behavior: Behavior = Behavior()
    max_failures: Size | None = None
    keep_simpler: bool = False
    context_reset: dict[str, Any] = {}  # always met: every experiment has a fresh conversation


class Logging(OpenSection):
    results_file: Word | None = None
    auto_log: bool = True
    log_dispatches: bool = False
    log_review_findings: bool = False


class Project(Section):
    name: Word
    root: Word
    allowed_file_patterns: list[Word] | None = None
    forbidden_file_patterns: list[Word] = []
    architectural_role: str = ""


class Boundaries(OpenSection):
    projects: list[Project] = []
    scope_gate: bool = True
    cross_project_verification: bool = True


class Framing(OpenSection):
    project_identity: str = ""
    project_is_not: list[Annotated[str, Field(pattern=r"\S")]] = []
    verify_framing_on_commit: bool = False


class Bootstrap(OpenSection):
    inject_into_subagents: bool = False


class Kaggle(OpenSection):
    kernel_ref: str = ""
    notebook_dir: Word = "notebooks/autoresearch"
    output_dir: str = ""  # It is not needed, since the results come back into the checkout.
    metadata: dict[str, Any] = {}  # from the notebook's folder, such as the datasets to attach
    accelerator: str = "NvidiaTeslaT4"
    api_token_env: Variable = "KAGGLE_API_TOKEN"


class RunPod(OpenSection):
    api_key_env: Variable = "RUNPOD_API_KEY"
    gpu_type: Word = "NVIDIA GeForce RTX 4090"
    docker_image: Word = DEFAULT_IMAGE
    volume_id: str = ""
    script_path: str = ""
    results_file: str = ""
    idle_minutes: Positive = 30


class Workers(Section):
    """In `env` and `launcher`, `{worker}` stands for the worker's number, from 0."""

    workers: Size | None = None  # by default one, or all that a Dask cluster has
    env: dict[Variable, Text] = {}
    launcher: Text = ""  # words that go before a command, such as `srun --gres=gpu:1`
    scheduler: str = ""  # the address of a Dask cluster


class Parallel(Workers):
    """Where the jobs run: the section `parallel`, with the one that `compute` chooses."""

    rented: Kaggle | RunPod | None = None

    @property
    def is_remote(self) -> bool:
        return bool(self.scheduler or self.rented)

    @property
    def is_plain(self) -> bool:
        """Does one command run at a time, and straight on this machine?"""
        return self.workers in (None, 1) and not self.launcher and not self.is_remote

    def env_of(self, worker: int) -> dict[str, str]:
        return {name: value.replace("{worker}", str(worker)) for name, value in self.env.items()}

    def rental(self) -> str:
        """Say what would be rented, for whoever has to approve it."""
        rented = self.rented
        if isinstance(rented, Kaggle):
            hardware = rented.accelerator or "no accelerator"
            return (
                f"a Kaggle session with {hardware} for each run of the metric, on your quota. Each"
                f" replaces the code of the notebook {rented.kernel_ref} with your files, and makes"
                " it private. This back end was never run against Kaggle itself"
            )
        assert rented
        return (
            f"{self.workers or 1} x {rented.gpu_type} from RunPod, with the image"
            f" {rented.docker_image}, until the run ends or a pod has been idle for"
            f" {rented.idle_minutes:g} minutes. The run's budget does not count this cost. This"
            " back end was never run against RunPod itself"
        )


class Rules(OpenSection):
    """What a profile sets, and so what its overrides may set."""

    gates: Gates = Gates()
    review: Review = Review()
    loop: Loop = Loop()
    logging: Logging = Logging()
    boundaries: Boundaries = Boundaries()
    framing: Framing = Framing()
    agent_bootstrap: Bootstrap = Bootstrap()


class Strictness(Section):
    profile: Profile
    overrides: Rules = Rules()


class SharedKeys(Rules):
    """The keys that both dialects share."""

    eara_version: Annotated[str, one_of("2.0", "2", "1.0", "1")] = "2.0"
    project: str = ""
    description: str = ""
    strictness: Annotated[Strictness, BeforeValidator(_as_strictness_section)] = Strictness(
        profile="normal"
    )
    mode: Annotated[str, one_of("loop", "execution")] | None = None
    source_files: list[Word] = []
    train_script: Word | None = None
    link_paths: list[Word] = []
    instructions: Word | None = None
    probe: bool = True
    compute: Word = "local"
    parallel: Workers = Workers()
    kaggle: Kaggle = Kaggle()
    runpod: RunPod = RunPod()
    state_dir: str = "."


class Eara(SharedKeys):
    """The current dialect. Its `metric` is a section."""

    metric: Metric | None = None


class Local(Section):
    command: Word | None = None
    log_file: str = ""
    results_file: str = ""  # JSON that holds the metric


class TrainingDialect(SharedKeys, Sampling):
    """The older dialect, for training runs. Its `metric` is a name."""

    metric: Word
    metric_direction: Annotated[str, one_of("lower", "higher")]
    local: Local = Local()
    time_budget_minutes: Positive = 5  # of one training run

    def converted(self) -> Eara:
        """Say the same in the current dialect. A back end's own keys win over `local`."""
        script, command = self.train_script, self.local.command
        results_file = self.local.results_file
        if self.compute.lower() == "runpod":
            results_file = self.runpod.results_file or results_file
            if self.runpod.script_path:
                script, command = self.runpod.script_path, None
        if self.compute.lower() == "kaggle":
            results_file = results_file or "results.json"
        if script and not command:
            command = f"python {shlex.quote(script)}"
        metric = Training.model_construct(
            **{key: getattr(self, key) for key in Sampling.model_fields},
            name=self.metric,
            direction=self.metric_direction,
            collect_command=command or "",
            # Allow twice the budget, because start-up and evaluation come on top of training.
            timeout_seconds=2 * 60 * self.time_budget_minutes,
            results_file=results_file,
            log_file=self.local.log_file,
            time_budget_minutes=self.time_budget_minutes,
        )
        shared = {key: getattr(self, key) for key in SharedKeys.model_fields}
        return Eara.model_construct(**shared, metric=metric)
