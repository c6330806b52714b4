"""Import litellm without its side effects, and record what it receives. No other module does."""

import gc
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from harness.models.response import limited
from harness.sandbox.environment import while_starting

# litellm reads these as it is imported, and has no other switch for them.
IMPORT_SETTINGS = {
    "LITELLM_MODE": "PRODUCTION",  # or it loads whatever .env it finds into the environment
    "LITELLM_OFFLINE_MODE": "true",  # or it swaps in prices from the web in the middle of a run
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "MAX_BASE64_LENGTH_FOR_LOGGING": "0",  # this spares a scan of each request
}


@dataclass
class Recording:
    """The latest response to litellm, as it came. litellm rewords errors and makes up endings."""

    check: Callable[[], None]  # is called as bytes arrive
    response: Any = None
    data: list[bytes] = field(default_factory=list)

    def attach_to(self, response: Any) -> None:
        self.response, self.data = response, []
        iter_bytes = response.iter_bytes

        def iter_recorded(chunk_size: int | None = None) -> Iterator[bytes]:
            del response.iter_bytes  # Only the first reading is from the network.
            for piece in limited(response, iter_bytes(chunk_size), self.check):
                self.data.append(piece)
                yield piece

        response.iter_bytes = iter_recorded


_importing = threading.Lock()
_recording: ContextVar[Recording | None] = ContextVar("recording", default=None)


def client() -> Any:
    """The litellm module. Importing it takes seconds, so that happens only when it is needed."""
    with _importing:
        return _import()


@cache
def _import() -> Any:
    warnings.filterwarnings("ignore", category=UserWarning, module="pydantic")  # about its types
    was_collecting = gc.isenabled()
    gc.disable()  # The import makes a million objects that will never be garbage.
    try:
        with while_starting(IMPORT_SETTINGS):
            import litellm
            from litellm.anthropic_beta_headers_manager import reload_beta_headers_config

            reload_beta_headers_config()  # Read its bundled copy now, or it would fetch one later.
    finally:
        gc.freeze()
        if was_collecting:
            gc.enable()
    litellm.suppress_debug_info = True
    litellm.disable_hf_tokenizer_download = True
    _tap_responses()
    return litellm


def _tap_responses() -> None:
    """litellm has no hook for a response's bytes, but all its clients send through this method."""
    import httpx

    send = httpx.Client.send

    def tapped(client: httpx.Client, request: httpx.Request, **options: Any) -> httpx.Response:
        active = _recording.get()
        if not active:
            return send(client, request, **options)
        is_stream = options.pop("stream", False)
        response = send(client, request, stream=True, **options)
        active.attach_to(response)
        if not is_stream:
            with closing(response):
                response.read()
        return response

    httpx.Client.send = tapped  # type: ignore[method-assign, assignment]


@contextmanager
def recording(check: Callable[[], None]) -> Iterator[Recording]:
    """The tap is open in this block alone, so nobody else's use of httpx changes."""
    active = Recording(check)
    token = _recording.set(active)
    try:
        yield active
    finally:
        _recording.reset(token)
