"""Time the embedded model beside llama.cpp's own server, on the same weights. Linux only."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import llama_server
import psutil

from harness.models.base import Setup
from harness.models.local import embedded, weights
from harness.models.local.engine import Engine

ROOT = Path(__file__).resolve().parents[2]
CODE = (ROOT / "workspace/optimize/wordstats.py").read_text()
STEPS = {"prose": "Explain what it does.", "code": "Now repeat the file, unchanged."}
REPLY_TOKENS = 80


@contextmanager
def ours() -> Iterator[tuple[httpx.Client, int]]:
    file = weights.prepare(embedded.DEFAULT, None, Setup(print, print))
    engine = Engine(file, embedded.CONTEXT_TOKENS, {})
    transport = httpx.HTTPTransport(uds=engine.socket)
    [process] = psutil.Process().children()
    yield httpx.Client(transport=transport, base_url=embedded.Embedded.address), process.pid


@contextmanager
def theirs() -> Iterator[tuple[httpx.Client, int]]:
    with llama_server.serving() as (address, pid):
        yield httpx.Client(base_url=address), pid


def measure(start) -> None:
    began = time.monotonic()
    with start() as (client, pid):
        print(f"{start.__name__}: loading {time.monotonic() - began:.1f} s")
        messages = [{"role": "system", "content": f"This is a file:\n{CODE}"}]
        for kind, text in STEPS.items():
            messages.append({"role": "user", "content": text})
            body = {"messages": messages, "temperature": 0, "max_tokens": REPLY_TOKENS}
            body["chat_template_kwargs"] = {"enable_thinking": False}
            reply = client.post("/chat/completions", json=body, timeout=None).json()
            messages.append(reply["choices"][0]["message"])
            timings = reply["timings"]
            print(
                f"  reused {timings['cache_n']} tokens,"
                f" read {timings['prompt_n']} at {timings['prompt_per_second']:.1f} a second,"
                f" wrote {kind} at {timings['predicted_per_second']:.1f} a second"
            )
        peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
        print(f"  in all {time.monotonic() - began:.1f} s, {int(peak[1]) * 1024 / 1e9:.2f} GB")


if __name__ == "__main__":
    measure(theirs)
    measure(ours)
