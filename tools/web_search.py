"""Search the web with Brave Search. Without a key, no model is offered it."""

import html
import re
from collections.abc import Callable
from typing import Any

from harness import Context, ToolError

NAME = "web_search"
DESCRIPTION = "Search the web. Gives each result's title, address and snippet."
PARAMETERS = {
    "type": "object",
    "properties": {
        "query": {"type": "string", "minLength": 1, "maxLength": 400},
        "count": {"type": "integer", "minimum": 1, "maximum": 20},
    },
    "required": ["query"],
}
READ_ONLY = True
NEEDS = "BRAVE_API_KEY"
ENDPOINT = "https://api.search.brave.com/res/v1/web/search"
GET_A_KEY = "get one at https://brave.com/search/api/ and put BRAVE_API_KEY in .env"
ATTEMPTS = 3
LONGEST_WAIT_SECONDS = 10
MAX_QUERY_WORDS = 50
HTML_TAG = re.compile(r"</?[a-zA-Z][^>]*>")


def dry_run_address(secret: Callable[[str], str | None]) -> str:
    """Where searches go, which `--dry-run` shows."""
    return secret("BRAVE_API_URL") or ENDPOINT


def execute(context: Context, query: str, count: int = 5) -> str:
    key = context.secret(NEEDS)
    if not key:
        raise ToolError(f"web search needs a Brave key; {GET_A_KEY}")
    if len(query.split()) > MAX_QUERY_WORDS:
        raise ToolError(f"a query may have at most {MAX_QUERY_WORDS} words")
    url = dry_run_address(context.secret)

    for attempt in range(1, ATTEMPTS + 1):
        response, body = _request(url, key, query, count)
        if response.status_code == 200 and body is not None:
            return _format_results(body)
        error = _error_in(body)
        code = error.get("code", "")
        if code != "RATE_LIMITED" or attempt == ATTEMPTS:
            break
        # Wait for the first of the header's two limits. The second is the month's.
        wait = float(response.headers.get("x-ratelimit-reset", "1").split(",")[0])
        if wait > LONGEST_WAIT_SECONDS:
            break
        context.deadline.sleep(wait)

    if response.status_code in (401, 403) or code == "SUBSCRIPTION_TOKEN_INVALID":
        raise ToolError(f"Brave refused the key; {GET_A_KEY}")
    detail = error.get("detail", "")
    raise ToolError(f"Brave answered {response.status_code} {code} {detail}".strip())


def _request(url: str, key: str, query: str, count: int) -> tuple[Any, dict[str, Any] | None]:
    """Send one search. Returns the HTTP response, and its body if that is JSON."""
    import httpx  # Import it late, so that a run which never searches starts faster.

    parameters: dict[str, Any] = {
        "q": query,
        "count": count,
        "result_filter": "web",
        "text_decorations": False,
    }
    headers = {"X-Subscription-Token": key, "Accept": "application/json"}
    try:
        response = httpx.get(url, params=parameters, headers=headers, timeout=30)
        if "json" in response.headers.get("content-type", ""):
            return response, response.json()
    except (httpx.HTTPError, ValueError) as error:
        raise ToolError(f"no usable reply from Brave: {error}") from None
    return response, None


def _error_in(body: dict[str, Any] | None) -> dict[str, Any]:
    """Find the error in a response, which holds either one `error` or a list of `errors`."""
    if not body:
        return {}
    if body.get("error"):
        return body["error"]
    if body.get("errors"):
        return body["errors"][0]
    return {}


def _format_results(body: dict[str, Any]) -> str:
    web = body.get("web") or {}
    if not web.get("results"):
        return "(no results)"
    entries = []
    for result in web["results"]:
        title = _plain_text(result["title"])
        snippet = _plain_text(result.get("description"))
        entries.append(f"{title}\n{result['url']}\n{snippet}".strip())
    return "\n\n".join(entries)


def _plain_text(markup: str | None) -> str:
    return html.unescape(HTML_TAG.sub("", markup or ""))
