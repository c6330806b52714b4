"""What a coding session's input costs, against a scripted server that bills as Anthropic documents.

The least cost is that of the same requests if each block were written to the cache only once, and
read from it ever after. See docs/measurements.md.
"""

import argparse
import hashlib
import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent.parent
sys.path.insert(0, str(ROOT / "tests/support"))
from scripted import Server  # noqa: E402
from strict_providers import claude_says, signature, unmarked, use_tool  # noqa: E402

READ, WRITE = 0.1, 1.25  # times the price of an input token
DOLLARS_PER_TOKEN = 3e-6
LOOKBACK_BLOCKS, SHORTEST_PREFIX, MAX_MARKS = 20, 1_024, 4
STEPS, FIRST_ANSWER, SECOND_ANSWER, MANY_READS = 60, 22, 38, 12
MODULES = 60
Block = dict[str, Any]


class Cache:
    """An entry is a prefix that ends at a mark. Tokens are counted at four bytes each."""

    def __init__(self) -> None:
        self.entries: set[str] = set()
        self.seen: set[str] = set()
        self.tokens = self.read = 0
        self.cost = self.least = 0.0

    def bill(self, body: dict[str, Any]) -> dict[str, int]:
        prefixes, ends, marks = [], [0], []
        digest = hashlib.sha256()
        for number, (setting, block) in enumerate(_blocks(body), 1):
            text = json.dumps(unmarked(block), sort_keys=True)
            digest.update((setting + text).encode())
            prefixes.append(digest.hexdigest())
            ends.append(ends[-1] + len(text) // 4)
            if "cache_control" in block and ends[-1] >= SHORTEST_PREFIX:
                marks.append(number)
            self.least += len(text) // 4 * (READ if text in self.seen else WRITE)
            self.seen.add(text)
        assert len(marks) <= MAX_MARKS
        reach = {at for mark in marks for at in range(max(1, mark - LOOKBACK_BLOCKS + 1), mark + 1)}
        read = ends[max((at for at in reach if prefixes[at - 1] in self.entries), default=0)]
        written = ends[max(marks, default=0)] - read
        plain = ends[-1] - read - written
        self.entries.update(prefixes[mark - 1] for mark in marks)
        self.tokens += ends[-1]
        self.read += read
        self.cost += read * READ + written * WRITE + plain
        cached = {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
        return {"input_tokens": plain, "output_tokens": 5, **cached}


def _blocks(body: dict[str, Any]) -> Iterator[tuple[str, Block]]:
    """Each block in the cache's order, with the settings whose change voids it."""
    for block in [*body["tools"], *body["system"]]:
        yield "", block
    setting = json.dumps([body.get("tool_choice"), body.get("thinking")])
    for message in body["messages"]:
        for block in message["content"]:
            yield setting, block


def calls_of(step: int) -> list[Block]:
    """Read, edit and run in turn. The first answer comes too early, and fails its check."""
    if step in (FIRST_ANSWER, SECOND_ANSWER, STEPS):
        return []
    if step == FIRST_ANSWER + 1:
        return [use_tool("write_file", f"toolu_{step}", path="NOTES.md", content="Renamed.\n")]
    if step == MANY_READS:
        names = [f"module_{number}.py" for number in range(12)]
        return [use_tool("read_file", f"toolu_{name[:-3]}", path=name, limit=8) for name in names]
    path = f"module_{step - (step - 1) % 4}.py"
    name, arguments = [
        ("run_shell", {"command": f"grep -n return {path} | head -30"}),
        ("read_file", {"path": path}),
        ("read_file", {"path": f"module_{step}.py"}),
        ("edit_file", {"path": path, "old": "def part_0(", "new": "def first_part("}),
    ][step % 4]
    return [use_tool(name, f"toolu_{step}", **arguments)]


def session(folder: Path, context_tokens: int) -> tuple[Cache, list[str]]:
    """Run the session on the real command line. Returns the bill, and the types of its events."""
    cache, server, chance = Cache(), Server(), random.Random(0)

    def answer(body: dict[str, Any]) -> Any:
        step = len(server.requests)
        signed = signature(body, body["messages"])
        thinking = {"type": "thinking", "thinking": f"On step {step}. " * 20, "signature": signed}
        words = {"type": "text", "text": f"This is step {step} of the work."}
        return claude_says(thinking, words, *calls_of(step), usage=cache.bill(body))(body)

    server.play(answer)
    (folder / "workspace").mkdir()
    for number in range(MODULES):
        parts = range(chance.randint(40, 160))
        source = "".join(
            f"def part_{n}(value):\n    return value * {number} + {n}\n\n" for n in parts
        )
        (folder / f"workspace/module_{number}.py").write_text(source)
    model = {"provider": "anthropic", "name": "claude-sonnet-4-5", "api_base": server.url[:-3]}
    config = {"model": model | {"context_tokens": context_tokens}}
    (folder / "harness.yaml").write_text(json.dumps(config))
    (folder / "task.md").write_text("# Task\nRename the parts.\n# Done means\n- NOTES.md exists\n")
    env = {"PATH": os.environ["PATH"], "HOME": str(folder / "home"), "ANTHROPIC_API_KEY": "made-up"}
    for words in (["run", "task.md"], ["say", "Do the other modules too."]):
        argv = [sys.executable, str(ROOT / "agent.py"), *words, "--yes"]
        done = subprocess.run(
            argv, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True
        )
        if done.returncode:
            sys.exit(done.stderr.decode()[-2_000:])
    server.close()
    [journal] = folder.glob("logs/*/journal.jsonl")
    events = [json.loads(line) for line in journal.read_bytes().splitlines()]
    assert {event["status"] for event in events if event["type"] == "tool_result"} == {"ok"}
    return cache, [event["type"] for event in events]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--context", type=int, default=64_000, help="tokens; default 64,000")
    with tempfile.TemporaryDirectory() as folder:
        cache, types = session(Path(folder), parser.parse_args().context)
    counts = [types.count(type) for type in ("model_reply", "turn", "compaction")]
    print("Steps: {}; turns: {}; compactions: {}".format(*counts))
    print(f"Input: {cache.tokens:,} tokens, {cache.read / cache.tokens:.1%} read from the cache")
    cost, least = cache.cost * DOLLARS_PER_TOKEN, cache.least * DOLLARS_PER_TOKEN
    print(
        f"Cost of the input: ${cost:.3f}, which is {cost / least:.3f} times the least, ${least:.3f}"
    )


if __name__ == "__main__":
    main()
