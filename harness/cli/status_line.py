"""The quiet line under a running task: the time, the calls and the spend so far."""

from harness.budget import Usage
from harness.deadline import Clock
from harness.events import Event
from harness.text import dollars


class StatusLine:
    def __init__(self, used: Usage, clock: Clock) -> None:
        self._used = used
        self._clock = clock
        self._working: set[tuple[str, str]] = set()  # a conversation, and its call's id or "model"

    @property
    def is_busy(self) -> bool:
        """Is a model or a tool at work? At other times a program may be using the terminal."""
        return bool(self._working)

    def apply(self, event: Event) -> None:
        work = (event.get("conversation", ""), event.get("id", "model"))
        if event["type"] in ("model_request", "tool_started") or event.get("retry_in"):
            self._working.add(work)
        elif event["type"] in ("model_reply", "model_error", "tool_result"):
            self._working.discard(work)
        elif event["type"] == "run_finished":
            self._working.clear()

    def text(self) -> str:
        used = self._used
        cost = "cost unknown" if used.unpriced else dollars(used.cost_usd)
        calls = calls_in_words(used.llm_calls, used.tool_calls)
        return (
            f"{minutes_and_seconds(self._clock.elapsed())}  {calls}, {used.tokens} tokens, {cost}"
        )


def calls_in_words(model_calls: int, tool_calls: int) -> str:
    return f"{_counted(model_calls, 'model call')}, {_counted(tool_calls, 'tool call')}"


def _counted(number: int, thing: str) -> str:
    return f"1 {thing}" if number == 1 else f"{number} {thing}s"


def minutes_and_seconds(duration: float) -> str:
    minutes, seconds = divmod(round(duration), 60)
    return f"{minutes:02}:{seconds:02}"
