from harness.context import Context
from harness.errors import ToolError

NAME = "run_shell"
DESCRIPTION = (
    "Run a shell command in the workspace. It has no keyboard; background jobs end with it."
)
PARAMETERS = {
    "type": "object",
    "properties": {
        "command": {"type": "string", "minLength": 1},
        "timeout": {"type": "number", "exclusiveMinimum": 0, "description": "Seconds; default 600"},
    },
    "required": ["command"],
}
RISK = "high"


def execute(context: Context, command: str, timeout: float = 600) -> str:
    done = context.shell(command, timeout)
    if done.code is None:
        raise ToolError(f"timed out after {timeout:g} s\n{done.output}")
    return f"{done.ending}\n{done.output}"


def preview(command: str, timeout: float = 600) -> str:
    return f"$ {command}"
