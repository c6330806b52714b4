"""What `--json` prints when nothing was started."""

import json


def json_without_a_run(outcome: str, answer: str = "") -> str:
    """The result has the same keys as ever, so that a caller needs no second case."""
    usage = {"llm_calls": 0, "tool_calls": 0, "tokens": 0, "cost_usd": 0.0}
    result = {"run": None, "outcome": outcome, "answer": answer}
    return json.dumps({**result, "checks": [], "usage": usage, "report": None})
