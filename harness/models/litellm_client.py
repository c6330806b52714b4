"""Import litellm without its side effects, and translate its errors. No other module does."""

import gc
import re
import threading
import time
import warnings
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any

from harness.errors import ErrorKind, ModelError
from harness.system.environment import while_starting

# litellm reads these as it is imported, and has no other switch for them.
IMPORT_SETTINGS = {
    "LITELLM_MODE": "PRODUCTION",  # or it loads whatever .env it finds into the environment
    "LITELLM_OFFLINE_MODE": "true",  # or it swaps in prices from the web in the middle of a run
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "MAX_BASE64_LENGTH_FOR_LOGGING": "0",  # this spares a scan of each request
}
# By their status these look retryable, and they are not.
_PERMANENT = re.compile("insufficient_quota|exceeded your current quota|Missing credentials")
_NEVER_SENT = re.compile("refused|Name or service not known|All connection attempts failed")
_TOO_LONG = re.compile("context.?(length|window|size)|too (long|large|many tokens)", re.IGNORECASE)
_importing = threading.Lock()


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
    return litellm


def as_model_error(error: Exception) -> ModelError:
    """litellm's exception classes differ by provider, so the status and the text decide."""
    status = getattr(error, "status_code", None)
    text = re.sub(r"^(litellm\.\w+: )+", "", str(error)).split("\nTraceback")[0].strip()
    if not isinstance(status, int):
        return ModelError(f"{type(error).__name__}: {text}")
    headers = getattr(error, "litellm_response_headers", None) or {}
    # Without a reply's headers, the provider may have had the request and done the work.
    got_no_reply = _is_retryable_status(status) and not headers
    return ModelError(
        f"{text} (status {status})",
        _kind_of(status, text),
        status,
        retry_after=_seconds(headers.get("retry-after", "")),
        may_be_billed=got_no_reply and not _NEVER_SENT.search(_with_causes(error)),
    )


def _is_retryable_status(status: int) -> bool:
    return status in (408, 409, 429) or status >= 500


def _kind_of(status: int, text: str) -> ErrorKind:
    if _is_retryable_status(status) and not _PERMANENT.search(text):
        return "retryable"
    if status == 413 or (status in (400, 422) and _TOO_LONG.search(text)):
        return "too_long"
    if status in (400, 422):
        return "bad_request"
    return "fatal"


def _with_causes(error: BaseException) -> str:
    texts: list[str] = []
    cause: BaseException | None = error
    while cause and len(texts) < 10:
        texts.append(str(cause))
        cause = cause.__cause__ or cause.__context__
    return " ".join(texts)


def _seconds(retry_after: str) -> float | None:
    """Read a Retry-After header, which holds seconds or a date."""
    if re.fullmatch(r"\d+(\.\d+)?", retry_after.strip()):
        return float(retry_after)
    with suppress(ValueError):
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return None
