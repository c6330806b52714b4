"""The ways in which things go wrong, and the ways in which a run ends."""

import errno
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

EXIT_CODES = {
    "done": 0,
    "not_done": 1,
    "stuck": 1,
    "error": 1,
    "bad_input": 2,
    "budget": 3,
    "model_failure": 4,
    "waiting": 5,
    "interrupted": 130,
}
DISK_FAULTS = {
    errno.ENOSPC: "the disk is full",
    errno.EDQUOT: "your disk quota is used up",
    errno.EROFS: "the disk is read-only",
    errno.EFBIG: "it has reached the largest size that a file may have",
}


class Ending(NamedTuple):
    outcome: str  # a key of EXIT_CODES
    answer: str = ""
    reason: str = ""
    exit_code: int | None = None  # if it is not the outcome's own, as after a signal


class InputError(Exception):
    """The user's files or set-up are wrong. The message says where, and what to do."""


class ToolError(Exception):
    """A tool could not do what was asked. The model gets the message as it stands."""


class BoundToFail(ToolError):
    """A preview shows that its call cannot work, so nobody needs to be asked about it."""


# retryable: the same request may work later, as after a 429, a 5xx or a lost connection.
# too_long: it does not fit the model's context.
# bad_request: the server refuses something else in it.
# fatal: no request will work, as with a bad key.
ErrorKind = Literal["retryable", "too_long", "bad_request", "fatal"]


@dataclass
class ModelError(Exception):
    """One attempt at a model call failed. Its kind tells the loop what may help."""

    text: str
    kind: ErrorKind = "fatal"
    status: int | None = None
    retry_after: float | None = None  # the seconds that the server asks us to wait
    may_be_billed: bool = False  # the provider may have done work that we never saw
    unreachable: bool = False  # nothing shows that a model's server is at that address

    def __str__(self) -> str:
        return self.text

    def for_journal(self) -> dict[str, Any]:
        return {
            "error": self.text,
            "kind": self.kind,
            "status": self.status,
            "may_be_billed": self.may_be_billed,
            "unreachable": self.unreachable,
        }


class ModelFailure(RuntimeError):
    """A model gave no usable reply, retries included."""


class WorkerLost(Exception):
    """A job's worker died, and the job's records with it. That is no fault of the job."""


class Halt(BaseException):
    """The run must end now. This is no Exception, so `except Exception` cannot swallow it."""

    def __init__(self, outcome: str, reason: str, exit_code: int | None = None) -> None:
        super().__init__(reason)
        self.outcome = outcome
        self.exit_code = exit_code or EXIT_CODES[outcome]


def ending_of_work(work: Callable[[], Ending]) -> Ending:
    """Do a run's work, and say how it ended, whatever it raises."""
    try:
        return work()
    except Halt as halt:
        return Ending(halt.outcome, reason=str(halt), exit_code=halt.exit_code)
    except InputError as error:
        return Ending("bad_input", reason=str(error))
    except ModelFailure as error:
        return Ending("model_failure", reason=str(error))
    except Exception as error:
        if isinstance(error, OSError) and error.errno in DISK_FAULTS:
            return Ending("error", reason=why_not_written(error))
        return Ending("error", reason=traceback.format_exc())


def why_not_written(error: OSError) -> str:
    return DISK_FAULTS.get(error.errno or 0, str(error.strerror))


def describe_error(error: BaseException) -> str:
    """An exception as text. Our own are whole sentences; any other needs its class to be clear."""
    if isinstance(error, ToolError | InputError):
        return str(error)
    return f"{type(error).__name__}: {error}"
