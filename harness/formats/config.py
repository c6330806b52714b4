"""Every key of harness.yaml, of a policy file and of a task's front matter."""

import shlex
from dataclasses import fields
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from harness.budget import Price
from harness.errors import InputError
from harness.formats.inputs import line_of, parse_yaml, suggest
from harness.policy import Action, Layer, Policy, Rule
from harness.workspace import Workspace


def _refuse_boolean(value: Any) -> Any:
    """Refuse `yes` or `true` where a number belongs, since pydantic would take it for 1."""
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def one_of(*words: str) -> BeforeValidator:
    """Make a validator that accepts these words in any letter case, and suggests the nearest."""

    def check(value: Any) -> str:
        word = "off" if value is False else str(value).lower()  # YAML reads `off` as false.
        if word not in words:
            raise ValueError(f"unknown value '{value}'; {suggest(word, words)}")
        return word

    return BeforeValidator(check)


Count = Annotated[int, Field(ge=0), BeforeValidator(_refuse_boolean)]
Size = Annotated[int, Field(gt=0), BeforeValidator(_refuse_boolean)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_refuse_boolean)]
Word = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]
ModelSpec = str | dict[str, Any]  # `provider/name`, or keys of the `model` section
SandboxMode = Annotated[Literal["off", "auto", "required"], one_of("off", "auto", "required")]


class Section(BaseModel):
    """A part of the config. It refuses unknown keys, and a key left blank has its default."""

    model_config = ConfigDict(frozen=True, defer_build=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        for key in data:
            if key not in cls.model_fields:
                context = {"key": key, "hint": suggest(str(key), cls.model_fields)}
                raise PydanticCustomError("unknown_key", "unknown key '{key}'; {hint}", context)
        return {key: value for key, value in data.items() if value is not None}

    def overridden_by(self, other: "Section | None") -> Self:
        """Return a copy with the keys that `other` sets. Its defaults override nothing."""
        if other is None:
            return self.model_copy()
        return self.model_copy(update={key: getattr(other, key) for key in other.model_fields_set})


class PriceConfig(Section):
    input_per_million: Amount
    output_per_million: Amount


class ModelConfig(Section):
    provider: Word = "auto"
    name: Word | None = None
    temperature: Amount | None = None  # not sent unless set: many models refuse it
    max_tokens: Size | None = None  # of one reply
    api_base: Word | None = None
    reasoning_effort: Word | None = None
    context_tokens: Size | None = None
    price: PriceConfig | None = None
    small: bool | None = None  # by default, as its name or its provider suggests
    grammar: bool | None = None  # false: a small model's server is not sent a schema for the reply
    parallel_tool_calls: bool | None = None  # by default, off for a small model
    client: Annotated[str, one_of("direct", "litellm")] | None = None
    stream: bool | None = None  # by default, only at a terminal
    timeout_seconds: Annotated[Amount, Field(gt=0)] | None = None  # of silence
    retry_seconds: Amount = 600  # how long a passing fault is waited out

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, data: Any) -> Any:
        """Accept `provider/name` in place of the whole section."""
        if not isinstance(data, str):
            return data
        provider, _, name = data.partition("/")
        if name:
            return {"provider": provider, "name": name}
        return {"provider": provider}

    @property
    def declared_price(self) -> Price | None:
        return Price(**self.price.model_dump()) if self.price else None

    def switched_to(self, other: "ModelConfig | None") -> "ModelConfig":
        """Apply `other` over these settings, and drop those that no longer fit.

        An address belongs to its provider, and a price and a context size belong to their model.
        """
        if other is None:
            return self
        kept = self
        if "provider" in other.model_fields_set and self.provider not in ("auto", other.provider):
            general = {"max_tokens", "stream", "timeout_seconds", "retry_seconds"}
            kept = ModelConfig(**self.model_dump(include=general))
        elif self.name and other.name and other.name != self.name:
            kept = self.model_copy(update={"price": None, "context_tokens": None})
        return kept.overridden_by(other)


class BudgetConfig(Section):
    """The budget of a run. The word `unlimited` lifts a limit."""

    max_llm_calls: Count | None = 100  # each request that may have been billed
    max_tool_calls: Count | None = 200  # refused calls count too
    max_wall_seconds: Amount | None = 1800
    max_total_tokens: Count | None = None
    max_cost_usd: Amount | None = None
    warn_at_percentage: Annotated[Amount, Field(le=100)] = 80

    @field_validator("*", mode="before")
    @classmethod
    def _unlimited(cls, value: Any) -> Any:
        return None if value == "unlimited" else value


class ToolConfig(Section):
    risk: Annotated[str, one_of("low", "medium", "high")] | None = None  # high asks first
    description: str | None = None  # replaces the tool's own
    paths: list[Word] | None = None  # exactly these arguments hold paths, whatever their names


class RuleConfig(Section):
    tool: Word  # a name, or * for all
    action: Annotated[Action, one_of("allow", "ask", "deny")]
    path: Word | None = None  # a glob, from the workspace
    command: Word | None = None  # leading words

    @model_validator(mode="before")
    @classmethod
    def _no_blank_condition(cls, data: Any) -> Any:
        # Without its condition a rule would cover every call.
        if isinstance(data, dict) and None in (data.get("path", ""), data.get("command", "")):
            raise ValueError("`path` or `command` is blank; fill it in or remove it")
        return data

    @field_validator("path")
    @classmethod
    def _forward_slashes(cls, path: str) -> str:
        return path.replace("\\", "/")

    @field_validator("command")
    @classmethod
    def _plain_words(cls, command: str) -> str:
        if not shlex.split(command) or set(command) & set("*;|&"):
            raise ValueError("give a command's leading words, such as `git status`, no pattern")
        return command


class PolicyFile(Section):
    block: list[Word] = []
    require_approval: list[Word] = []
    rules: list[RuleConfig] = []
    read_only: bool = False  # blocks every tool that does not declare READ_ONLY
    unattended: Annotated[str, one_of("deny", "wait")] | None = None  # approvals, with no terminal
    workspace_root: Word | None = None
    sandbox: SandboxMode | None = None
    network: bool = False  # for commands in the sandbox
    readable: list[Word] = []  # more files and folders that commands may read
    writable: list[Word] = []  # more folders that they may change
    devices: list[Word] = []  # globs below /dev for commands in the sandbox, such as GPUs
    may_change: list[Word] = []  # globs of files that judge, and that a run may change
    pass_env: list[Word] = []  # keys and .env values that commands may see


def policy_of(layers: dict[str, PolicyFile], workspace: Workspace) -> Policy:
    """The gate's part of these layers. Their other keys set up the workspace and the sandbox."""
    for_the_gate = {}
    for source, layer in layers.items():
        keys = layer.model_dump(include={field.name for field in fields(Layer)})
        keys["rules"] = [Rule(**rule) for rule in keys["rules"]]
        for_the_gate[source] = Layer(**keys)
    return Policy(for_the_gate, workspace)


class PolicyConfig(PolicyFile):
    file: Word | None = None


class MemoryConfig(Section):
    file: Word = "memory.md"
    max_entries: Count = 100


class ReportsConfig(Section):
    output_dir: Word = "reports"


class LoggingConfig(Section):
    dir: Word = "logs"
    tool_calls: Word | None = None
    llm_calls: Word | None = None


class McpServer(Section):
    """An entry of a `.mcp.json` is one too."""

    type: Annotated[str, one_of("stdio", "http", "streamable-http")] | None = None
    command: Word | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    url: Word | None = None
    headers: dict[str, str] = {}
    timeout_seconds: Amount = 60  # for each call; the start gets at least 60

    @model_validator(mode="after")
    def _one_way_to_reach_it(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either a `command` that starts the server, or its `url`")
        if self.type and (self.type == "stdio") != bool(self.command):
            raise ValueError("the type `stdio` takes a `command`, and `http` a `url`")
        if self.url and (self.args or self.env):
            raise ValueError("`args` and `env` belong to a `command`; a `url` takes `headers`")
        if self.command and self.headers:
            raise ValueError("`headers` belong to a `url`; a `command` takes `env`")
        return self


class Config(Section):
    model: ModelConfig = Field(default_factory=ModelConfig)
    budget: BudgetConfig = Field(default_factory=BudgetConfig)
    tools: dict[str, ToolConfig | None] | None = None  # absent: the shipped single-file tools
    policy: PolicyConfig = Field(default_factory=PolicyConfig)
    memory: MemoryConfig = Field(default_factory=MemoryConfig)
    reports: ReportsConfig = Field(default_factory=ReportsConfig)
    logging: LoggingConfig = Field(default_factory=LoggingConfig)
    mcp: dict[str, McpServer] = {}

    @model_validator(mode="before")
    @classmethod
    def _blank_tools_are_none(cls, data: Any) -> Any:
        # Commenting out every tool must not switch the default ones on.
        if isinstance(data, dict) and "tools" in data and data["tools"] is None:
            return {**data, "tools": {}}
        return data

    def below(self, other: "Config") -> "Config":
        """Lay `other` over this config. Its policy is left out, since policies add up as layers."""
        update = {
            "model": self.model.switched_to(other.model),
            "tools": self.tools if other.tools is None else other.tools,
            "mcp": self.mcp | other.mcp,
        }
        for name in ("budget", "memory", "reports", "logging"):
            update[name] = getattr(self, name).overridden_by(getattr(other, name))
        return self.model_copy(update=update)

    def server_of(self, tool: str) -> str | None:
        """Return the MCP server that a tool belongs to by its name, if there is one."""
        for server in self.mcp:
            if tool.startswith(f"{server}__"):
                return server
        return None


class FrontMatter(Section):
    model: ModelConfig | None = None
    budget: BudgetConfig | None = None
    workspace: Word | None = None
    policy: Word | None = None
    skills: list[Word] = []
    may_change: list[Word] = []
    params: dict[str, Any] | None = None  # each name's default; null if a value must be given


S = TypeVar("S", bound=BaseModel)


def parse(shape: type[S], text: str, where: object, has_lines: bool = True) -> S:
    """Parse YAML into `shape`, or raise an InputError that names the file, the line and the key."""
    try:
        return shape.model_validate(parse_yaml(text, where))
    except ValidationError as invalid:
        error = invalid.errors()[0]
    keys = list(error["loc"])
    problem = error["msg"].removeprefix("Value error, ")
    if error["type"] == "unknown_key":
        keys.append(error["ctx"]["key"])
    elif error["type"] in ("model_type", "dict_type"):
        problem = "expected `key: value` lines under it"
    elif error["type"] not in ("missing", "value_error"):
        problem += f", not {error['input']!r:.60}"
    dotted_key = ".".join(str(key) for key in keys)
    place = f"{where}:{line_of(text, keys)}" if has_lines else where
    raise InputError(f"{place}: {dotted_key}: {problem}")
