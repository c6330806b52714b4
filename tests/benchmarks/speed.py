"""Measure the harness against two bare loops and four peers. See docs/measurements.md."""

import argparse
import json
import os
import platform
import pty
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.metadata import distributions, version
from itertools import pairwise
from pathlib import Path
from statistics import mean, median

import yaml
from instant_model import ANSWER, MODEL, InstantModel, note

HERE = Path(__file__).resolve().parent
HARNESS = [sys.executable, str(HERE.parent.parent / "agent.py")]
SHORT, LONG, VERY_LONG = 20, 200, 2_000
TASK = "Read the notes one by one."
BASIC_TOOLS = ["read_file", "write_file", "list_files", "web_search", "summarize"]
PEERS = ["mini-swe-agent", "smolagents[openai]", "pydantic-ai", "openai-agents"]
# Nothing else is inherited but PATH: no real key, no proxy, no tracing settings.
ENVIRONMENT = {
    "OPENAI_API_KEY": "none",
    "BRAVE_API_KEY": "none",  # Without one, web_search is not offered. It is never called.
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_MODE": "PRODUCTION",
    "MSWEA_COST_TRACKING": "ignore_errors",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "DO_NOT_TRACK": "1",
}
Sample = dict[str, float]  # by measure
# Each measure's title and format.
MEASURES = {
    "first": ("First request", "{:.2f} s"),
    "step": ("A step", "{:.1f} ms"),
    "whole": ("Whole run", "{:.2f} s"),
    "memory": ("Peak memory", "{:.0f} MB"),
}


class Bench:
    """A starter project in `folder`, with notes to read and a model that asks for them."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.model = folder, InstantModel()
        self.project = folder / "project"
        self.time([*HARNESS, "init", self.project], folder)
        self.write_notes(LONG)
        self.write_task("read.md", ["read_file"])
        self.write_task("litellm.md", ["read_file"], client="litellm")
        self.write_task("very_long.md", ["read_file"], context_tokens=10**6)  # no compaction
        self.write_task("basic.md", BASIC_TOOLS)

    def write_notes(self, count: int) -> None:
        for number in range(count):
            (self.project / f"workspace/note-{number}.txt").write_text(note(number))

    def write_task(self, name: str, tools: list[str], **model: object) -> None:
        settings = {
            "model": {"provider": "openai", "name": MODEL, "api_base": self.model.url, **model},
            "budget": {"max_llm_calls": 9_000, "max_tool_calls": 9_000, "max_cost_usd": 100},
        }
        allowed = "".join(f"- {tool}\n" for tool in tools)
        text = f"---\n{yaml.safe_dump(settings)}---\n# Task\n{TASK}\n# Allowed tools\n{allowed}"
        (self.project / name).write_text(text)

    def environment(self) -> dict[str, str]:
        env = {"PATH": os.environ["PATH"], "HOME": str(self.folder), **ENVIRONMENT}
        # Whatever a contender makes of its settings, it reaches no real provider.
        return env | dict.fromkeys(("OPENAI_API_BASE", "OPENAI_BASE_URL"), self.model.url)

    def time(self, argv: Sequence[str | Path], cwd: Path, expected: str = "") -> Sample:
        env = self.environment()
        with tempfile.TemporaryFile("w+") as output:
            self.began = time.perf_counter()
            process = subprocess.Popen(
                argv, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
            _, process.returncode, used = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - self.began
            output.seek(0)
            said = output.read()
        if process.returncode or expected not in said:
            sys.exit(f"failed: {' '.join(map(str, argv))}\n{said[-2_000:]}")
        megabytes = used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        return {"whole": seconds, "memory": megabytes}

    def time_run(self, argv: Sequence[str | Path], cwd: Path, steps: int) -> Sample:
        self.model.begin(steps)
        sample = self.time(argv, cwd, ANSWER)
        if not self.model.saw_every_note() or self.model.first_request["model"] != MODEL:
            sys.exit(f"did not do all {steps} steps on {MODEL}: {' '.join(map(str, argv))}")
        # The first step is left out: it holds everybody's lazy imports.
        arrivals = self.model.arrivals
        gaps = [(later - earlier) * 1_000 for earlier, later in pairwise(arrivals[1:])]
        growth = median(gaps[-LONG:]) - median(gaps[:LONG])
        return sample | {"first": arrivals[0] - self.began, "step": mean(gaps), "growth": growth}

    def harness(self, steps: int, task: str = "read.md") -> Sample:
        return self.time_run([*HARNESS, "run", task], self.project, steps)

    def chat(self) -> Sample:
        """The time until `chat` shows its prompt, at a pseudo-terminal."""
        model = {"provider": "openai", "name": MODEL, "api_base": self.model.url}
        argv = [*HARNESS, "chat", "--set", f"model={json.dumps(model)}", "--config", "harness.yaml"]
        ours, theirs = pty.openpty()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        began = time.perf_counter()
        with subprocess.Popen(argv, cwd=self.project, env=self.environment(), **streams):
            os.close(theirs)
            while b">" not in os.read(ours, 4_096):
                pass
            seconds = time.perf_counter() - began
            os.write(ours, b"\x04")
        os.close(ours)
        return {"first": seconds}

    def loop(self, python: str | Path, script: str, steps: int) -> Sample:
        argv = [python, HERE / "loops" / script, self.model.url, MODEL, TASK]
        return self.time_run(argv, self.project / "workspace", steps)

    def prompt_tokens(self) -> int:
        """Of what a real run sends. Call it last: a child's peak memory starts at its parent's."""
        self.harness(2, "basic.md")
        request = self.model.first_request
        os.environ.update(ENVIRONMENT)
        import litellm

        text = request["messages"][0]["content"] + json.dumps(request["tools"])
        return len(litellm.encode(model="gpt-4", text=text))


def install_peers(folder: Path) -> dict[str, Path]:
    """Each in an environment of its own, which is reused if it is there. Returns those by name."""
    places = {}
    for requirement in PEERS:
        name = requirement.partition("[")[0]
        place = places[name] = folder.resolve() / name
        if not peer_version(name, place):
            print(f"installing {requirement} into {place}", file=sys.stderr)
            create = [sys.executable, "-m", "venv", str(place)]
            install = [str(place / "bin/python"), "-m", "pip", "install", "--quiet", requirement]
            if any(subprocess.call(argv, stdout=sys.stderr) for argv in (create, install)):
                sys.exit(f"cannot install {requirement}")
    return places


def peer_version(name: str, place: Path) -> str | None:
    packages = [str(path) for path in place.glob("lib/*/site-packages")]
    return next((found.version for found in distributions(name=name, path=packages)), None)


def measure(bench: Bench, peers: dict[str, Path], repeats: int) -> dict[str, Sample]:
    """Medians. Every round runs each case once, so a slow minute is shared by all."""
    loops = {name: partial(bench.loop, sys.executable, f"{name}.py") for name in ("raw", "bare")}
    for name, place in peers.items():
        script = f"with_{name.replace('-', '_')}.py"
        loops[name] = partial(bench.loop, place / "bin/python", script)
    for loop in loops.values():  # not counted: it fills the caches
        loop(2)
    bench.harness(LONG)
    after_one_run = shutil.copytree(bench.project, bench.folder / "after_one_run")
    command = partial(bench.time, cwd=after_one_run)
    cases: dict[str, Callable[[], Sample]] = {
        "import": partial(command, [sys.executable, "-c", "import litellm"]),
        "--dry-run": partial(command, [*HARNESS, "run", "tasks/hello.md", "--dry-run"]),
        "status": partial(command, [*HARNESS, "status"], expected="finished"),
        "--help": partial(command, [*HARNESS, "--help"]),
        "chat": bench.chat,
        "bare, short": partial(loops["bare"], SHORT),
        "harness, short": partial(bench.harness, SHORT),
        "harness": partial(bench.harness, LONG),
        "harness, litellm": partial(bench.harness, LONG, "litellm.md"),
        **{name: partial(loop, LONG) for name, loop in loops.items()},
    }
    rounds = []
    for number in range(repeats):
        print(f"round {number + 1} of {repeats}", file=sys.stderr)
        order = reversed(cases) if number % 2 else cases
        rounds.append({name: cases[name]() for name in order})
    medians = {
        name: {unit: median(samples[name][unit] for samples in rounds) for unit in sample}
        for name, sample in rounds[0].items()
    }
    bench.write_notes(VERY_LONG)  # These run once, and take medians over their own steps.
    medians["raw, very long"] = loops["raw"](VERY_LONG)
    medians["harness, very long"] = bench.harness(VERY_LONG, "very_long.md")
    return medians


def comparison(medians: dict[str, Sample], peers: dict[str, Path]) -> Iterator[str]:
    """Everybody's figures, and ours as a share of the best peer's in each column."""

    def row(*cells: str) -> str:
        return f"| {' | '.join(cells)} |"

    labels = {"raw": "Raw HTTP loop, the limit", "harness": "**The harness**"}
    labels |= {name: f"{name} {peer_version(name, place)}" for name, place in peers.items()}
    labels |= {"bare": "Bare litellm loop", "harness, litellm": "The harness through litellm"}
    yield row(f"{LONG} steps", *(title for title, _ in MEASURES.values()))
    yield "|---|---|---|---|---|"
    for name, label in labels.items():
        yield row(label, *(MEASURES[key][1].format(medians[name][key]) for key in MEASURES))
    if peers:
        shares = []
        for key in MEASURES:
            share = medians["harness"][key] / min(medians[name][key] for name in peers)
            shares.append(f"{share:.2f}")
        yield row("Share of the best peer", *shares)


def other_figures(medians: dict[str, Sample], tokens: int) -> Iterator[str]:
    def row(what: str, ours: str, theirs: str, label: str, key: str) -> str:
        mine, other = medians[ours][key], medians[theirs][key]
        shown = MEASURES.get(key, MEASURES["step"])[1].format
        figures = f"{shown(mine)} | {label}: {shown(other)} | {mine / other:.2f}"
        return f"| {what} | {figures} |"

    yield "| What | Harness | Against | Ratio |"
    yield "|---|---|---|---|"
    for name in ("--dry-run", "status", "--help"):
        yield row(f"`{name}`", name, "import", "`import litellm`", "whole")
    yield row("The prompt of `chat`", "chat", "harness, short", "first request of `run`", "first")
    yield row(f"Whole {SHORT}-step run", "harness, short", "bare, short", "bare loop", "whole")
    yield row("A step through litellm", "harness, litellm", "bare", "bare loop", "step")
    yield row("Memory through litellm", "harness, litellm", "bare", "bare loop", "memory")
    what = f"What a step gains over {VERY_LONG:,} steps"
    yield row(what, "harness, very long", "raw, very long", "raw loop", "growth")
    what = "System prompt and five tools"
    yield f"| {what} | {tokens} tokens | | |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, metavar="N", help="rounds; default 3")
    parser.add_argument(
        "--peers", type=Path, metavar="DIR", help="install the peers under DIR, and time them too"
    )
    args = parser.parse_args()
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")
    peers = install_peers(args.peers) if args.peers else {}
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        medians = measure(bench, peers, args.repeats)
        print(*comparison(medians, peers), "", sep="\n")
        print(*other_figures(medians, bench.prompt_tokens()), sep="\n")
    print(
        f"\nMedians of {args.repeats} rounds on {platform.system()} {platform.machine()},"
        f" {os.cpu_count()} cores, Python {platform.python_version()},"
        f" litellm {version('litellm')}."
    )


if __name__ == "__main__":
    main()
