"""Brave Search. Without a key this is an error: it never makes up results."""

import html
import re
from typing import Any

from harness.context import Context
from harness.errors import ToolError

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
ENDPOINT = "https://api.search.brave.com/res/v1/web/search"
GET_A_KEY = "get one at https://brave.com/search/api/ and put BRAVE_API_KEY in .env"
ATTEMPTS = 3
LONGEST_WAIT_SECONDS = 10


def execute(context: Context, query: str, count: int = 5) -> str:
    import httpx

    if not (key := context.secret("BRAVE_API_KEY")):
        raise ToolError(f"web search needs a Brave key; {GET_A_KEY}")
    if len(query.split()) > 50:
        raise ToolError("a query may have at most 50 words")
    for attempt in range(1, ATTEMPTS + 1):
        try:
            reply = httpx.get(
                context.secret("BRAVE_API_URL") or ENDPOINT,
                params={
                    "q": query,
                    "count": count,
                    "result_filter": "web",
                    "text_decorations": False,
                },
                headers={"X-Subscription-Token": key, "Accept": "application/json"},
                timeout=30,
            )
            body = reply.json() if "json" in reply.headers.get("content-type", "") else None
        except (httpx.HTTPError, ValueError) as error:
            raise ToolError(f"no usable reply from Brave: {error}") from None
        if reply.status_code == 200 and body is not None:
            return _results(body)
        problem = (body or {}).get("error") or ((body or {}).get("errors") or [{}])[0]
        code = problem.get("code", "")
        # The header holds two numbers. The second is the month's, and may be weeks away.
        wait = float(reply.headers.get("x-ratelimit-reset", "1").split(",")[0])
        if code != "RATE_LIMITED" or attempt == ATTEMPTS or wait > LONGEST_WAIT_SECONDS:
            break
        context.deadline.sleep(wait)
    if reply.status_code in (401, 403) or code == "SUBSCRIPTION_TOKEN_INVALID":
        raise ToolError(f"Brave refused the key; {GET_A_KEY}")
    raise ToolError(
        f"Brave answered {reply.status_code} {code} {problem.get('detail', '')}".strip()
    )


def _results(body: dict[str, Any]) -> str:
    results = (body.get("web") or {}).get("results") or []
    entries = [f"{_plain(r['title'])}\n{r['url']}\n{_plain(r.get('description'))}" for r in results]
    return "\n\n".join(entry.strip() for entry in entries) or "(no results)"


def _plain(markup: str | None) -> str:
    return html.unescape(re.sub(r"</?[a-zA-Z][^>]*>", "", markup or ""))
