"""Run a shell command. A command that fails is an ordinary result, for the model to read."""

from harness import Context, ToolError

NAME = "run_shell"
DESCRIPTION = (
    "Run a shell command in the workspace. It has no keyboard; background jobs end with it."
)
PARAMETERS = {
    "type": "object",
    "properties": {
        "command": {"type": "string", "minLength": 1},
        "timeout": {"type": "number", "exclusiveMinimum": 0, "description": "Seconds; default 600"},
        "network": {"type": "boolean", "description": "Ask the user for network access"},
    },
    "required": ["command"],
}
RISK = "high"
ONLY_THROUGH_CONTEXT = True


def execute(context: Context, command: str, timeout: float = 600, network: bool = False) -> str:
    finished = context.shell(command, timeout, network)
    if finished.code is None:
        raise ToolError(f"timed out after {timeout:g} s\n{finished.output}")
    return f"{finished.ending}\n{finished.output}"


def preview(command: str, timeout: float = 600, network: bool = False) -> str:
    return f"$ {command}"
