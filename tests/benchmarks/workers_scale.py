"""How many experiments 8 workers get through in the time that 1 has."""

import itertools
import json
import sys
import tempfile
from pathlib import Path

import yaml
from instant_model import MODEL, InstantModel
from speed import HARNESS, Bench

MINUTES = 1.25
SLEEP_SECONDS = 2
ONE_GAIN_IN = 20
LEAST_RATIO = 5
TASK = "# Task\nLower the cost.\n# Driver\n- keep_discard\n# Allowed tools\n- write_file\n"
EARA = {
    "source_files": ["parts/*"],
    "metric": {"name": "cost", "direction": "lower", "collect_command": "sh measure.sh"},
    "gates": {"test": {"command": "! grep -v '^-*[0-9]*$' parts/*"}},
    "loop": {"termination": {"time_budget_minutes": MINUTES}},
}
MEASURE = f"sleep {SLEEP_SECONDS}\nawk '{{ sum += $1 }} END {{ print sum }}' parts/*\n"


class ScriptedProposer(InstantModel):
    """Each proposal adds a file with a number to the cost. As a checker, it passes everything."""

    request_queue_size = 64

    def __init__(self, has_gains: bool) -> None:
        super().__init__()
        self._has_gains = has_gains
        self._proposals = itertools.count(1)

    def answer(self, body: bytes) -> bytes:
        messages = json.loads(body)["messages"]
        message: dict = {"role": "assistant", "content": "One more part."}
        if "Your role:" in messages[0]["content"]:
            message["content"] = json.dumps({"verdict": "PASS"})
        elif messages[-1]["role"] != "tool":
            number = next(self._proposals)
            content = "-1\n" if self._has_gains and number % ONE_GAIN_IN == 0 else "1\n"
            arguments = json.dumps({"path": f"parts/{number}", "content": content})
            function = {"name": "write_file", "arguments": arguments}
            message["tool_calls"] = [{"id": "call", "type": "function", "function": function}]
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        usage = {"prompt_tokens": len(body) // 4, "completion_tokens": 10}
        return json.dumps({"model": MODEL, "choices": [choice], "usage": usage}).encode()


def measure(workers: int, has_gains: bool) -> float:
    """Print a row, and return the experiments a minute from the baseline to the command's end."""
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        lab = bench.project / "lab"
        (lab / "parts").mkdir(parents=True)
        (lab / "parts/0").write_text("1000\n")
        (lab / "measure.sh").write_text(MEASURE)
        (lab / "eara.yaml").write_text(yaml.safe_dump(EARA))
        url = ScriptedProposer(has_gains).url
        settings = {
            "model": {"provider": "openai", "name": MODEL, "api_base": url},
            "budget": {"max_llm_calls": 9_000, "max_tool_calls": 9_000, "max_cost_usd": 100},
        }
        (bench.project / "task.md").write_text(f"---\n{yaml.safe_dump(settings)}---\n{TASK}")
        argv = [*HARNESS, "run", "task.md", "-C", "lab", "--yes", "--workers", str(workers)]
        seconds = bench.time(argv, bench.project, "the time limit")["whole"]
        [file] = bench.project.glob(".autoresearch-runs/task/*/run-summary.json")
        summary = json.loads(file.read_text())
        baseline = json.loads(file.with_name("baseline").joinpath("baseline.json").read_text())
    rate = summary["iterations"] / (seconds - baseline["seconds"]) * 60
    gains = f"1 in {ONE_GAIN_IN}" if has_gains else "none"
    counts = f"{summary['iterations']} | {summary['kept']}"
    print(f"| {gains} | {workers} | {counts} | {seconds:.0f} s | {rate:.1f} |", flush=True)
    return rate


def main() -> None:
    print("| Gains | Workers | Experiments | Kept | Whole command | A minute, after the baseline |")
    print("|---|---|---|---|---|---|")
    ratios = {}
    for has_gains in (False, True):
        one = measure(1, has_gains)
        ratios[has_gains] = measure(8, has_gains) / one
    print(f"8 workers against 1: {ratios[False]:.1f} times, and {ratios[True]:.1f} with gains.")
    if ratios[False] < LEAST_RATIO:
        sys.exit(f"that is less than {LEAST_RATIO} times")


if __name__ == "__main__":
    main()
