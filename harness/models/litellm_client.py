"""Import litellm without its side effects, and translate its errors. No other module does."""

import gc
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from harness.errors import ModelError
from harness.models import faults
from harness.models.reply_size import ReplyTooLarge, limited
from harness.sandbox.environment import while_starting

# litellm reads these as it is imported, and has no other switch for them.
IMPORT_SETTINGS = {
    "LITELLM_MODE": "PRODUCTION",  # or it loads whatever .env it finds into the environment
    "LITELLM_OFFLINE_MODE": "true",  # or it swaps in prices from the web in the middle of a run
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "MAX_BASE64_LENGTH_FOR_LOGGING": "0",  # this spares a scan of each request
}
NEVER_CONNECTED = ("ConnectError", "ConnectTimeout", "ProxyError")  # httpx's classes
MAX_CAUSES = 12
_importing = threading.Lock()
_is_our_request = ContextVar("is_our_request", default=False)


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
    _limit_responses()
    return litellm


def _limit_responses() -> None:
    """litellm has no limit on a reply's size, but all of its clients read through this method."""
    import httpx

    iter_bytes = httpx.Response.iter_bytes

    def iter_limited(response: httpx.Response, chunk_size: int | None = None) -> Iterator[bytes]:
        chunks = iter_bytes(response, chunk_size)
        if not _is_our_request.get():
            return chunks
        return limited(chunks, response.headers.get("content-type", ""))

    httpx.Response.iter_bytes = iter_limited  # type: ignore[method-assign, assignment]


@contextmanager
def limiting_replies() -> Iterator[None]:
    """The limit holds in this block alone, so nobody else's use of httpx changes."""
    token = _is_our_request.set(True)
    try:
        yield
    finally:
        _is_our_request.reset(token)


def as_model_error(error: Exception, server: str) -> ModelError:
    """litellm's exception classes differ by provider, so the status, text and causes decide."""
    status = getattr(error, "status_code", None)
    text = re.sub(r"^(litellm\.\w+: )+", "", str(error)).split("Traceback (most")[0].strip()
    causes = _causes(error)
    for cause in causes.values():
        if isinstance(cause, ReplyTooLarge):
            return cause
    for name in NEVER_CONNECTED:
        if name in causes:
            return faults.unreachable(server, str(causes[name]))
    if "ReadTimeout" in causes:
        return faults.broken_off(f"{server} was silent for too long: {text}")
    if "RemoteProtocolError" in causes or "ReadError" in causes:
        return faults.broken_off(f"lost the connection to {server}: {text}")
    if not isinstance(status, int):
        return ModelError(f"{type(error).__name__}: {text}")

    headers = getattr(error, "litellm_response_headers", None) or {}
    if getattr(error, "code", "") == "tool_use_failed":
        text = f"tool_use_failed: {text}"
    bodies = [f"{cause} {getattr(cause, 'body', '')}" for cause in causes.values()]
    failure = faults.from_reply(status, text, headers, " ".join(bodies))
    if failure.kind == "retryable" and not headers:
        failure.may_be_billed = True  # The provider may have had the request, and done the work.
        # litellm also gives this class to failures of its own, such as a login that is missing.
        failure.unreachable = type(error).__name__ == "APIConnectionError"
    return failure


def _causes(error: BaseException) -> dict[str, BaseException]:
    """The error and those that led to it, by the name of their class."""
    causes = {}
    cause: BaseException | None = error
    for _ in range(MAX_CAUSES):
        if cause:
            causes[type(cause).__name__] = cause
            cause = cause.__cause__ or cause.__context__
    return causes
