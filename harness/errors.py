"""The ways in which things end badly, and the exit code of each outcome."""

EXIT_CODES = {
    "done": 0,
    "not_done": 1,
    "stuck": 1,
    "error": 1,
    "bad_input": 2,
    "budget": 3,
    "model_failure": 4,
    "interrupted": 130,
}


class InputError(Exception):
    """The user's files or set-up are wrong. The message says where, and what to do."""


class ToolError(Exception):
    """A tool could not do what was asked. The model gets the message as it stands."""


class ModelFailure(RuntimeError):
    """A model gave no usable reply, retries included."""


class Halt(BaseException):
    """The run must end now. Not an Exception, so `except Exception` cannot swallow it."""

    def __init__(self, outcome: str, reason: str, exit_code: int | None = None) -> None:
        super().__init__(reason)
        self.outcome = outcome
        self.exit_code = exit_code or EXIT_CODES[outcome]
