"""Count the bugs that the default model fixes: with this harness, with none, and with a peer.

Each job's original tests decide. The baselines run the model's code under bubblewrap.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import httpx
import llama_server
import speed

BUGS = Path(__file__).resolve().parent / "bugs"
CHECK = "python -m pytest -q"
BARE_TRIES = 3
MOST_CALLS = 8  # as many as this harness makes in its four attempts
PEER_REPLY_TOKENS = 400
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])


def confined(argv: list, folder: Path, **options) -> subprocess.CompletedProcess[str]:
    wall = ["bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--bind", folder, folder]
    wall += ["--unshare-pid", "--proc", "/proc", "--die-with-parent"]
    env = {"PATH": PATH, "HOME": str(folder), "TMPDIR": str(folder), **speed.ENVIRONMENT}
    env["PYTHONDONTWRITEBYTECODE"] = "1"
    return subprocess.run([*wall, *argv], cwd=folder, env=env, text=True, **options)


def check(job: Path, folder: Path) -> subprocess.CompletedProcess[str]:
    for test in (job / "workspace").glob("test_*"):
        shutil.copy(test, folder)
    return confined(["timeout", "20", *CHECK.split()], folder, capture_output=True)


def with_ours(job: Path, task: str, folder: Path, args: argparse.Namespace) -> dict:
    flags = ["-C", ".", "--check", f"`{CHECK}` passes", "--model", "local", "--yes", "--json"]
    env = os.environ | {"PATH": PATH}
    with folder.with_suffix(".txt").open("w") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": log}
        ran = subprocess.run(
            [*speed.HARNESS, "run", "-p", task, *flags], cwd=folder, env=env, **streams
        )
    usage = json.loads(ran.stdout)["usage"]
    return {"calls": usage["llm_calls"], "tokens": usage["tokens"]}


def with_none(job: Path, task: str, folder: Path, args: argparse.Namespace) -> dict:
    """Show the file, take the code block, and hand back the failure.

    It is always shown the very file that has the bug, which the others have to find.
    """
    file = folder / next((job / "solution").glob("*.py")).name
    text = f"{task} Reply with the whole of {file.name}, corrected, in one code block."
    messages = [{"role": "user", "content": f"{text}\n\n```python\n{file.read_text()}```"}]
    counts = []
    while len(counts) < BARE_TRIES:
        body = {"messages": messages, "temperature": 0, "max_tokens": 1_024}
        reply = httpx.post(f"{args.url}/chat/completions", json=body, timeout=None).json()
        counts.append(reply["usage"]["total_tokens"])
        messages.append(reply["choices"][0]["message"])
        if code := re.findall(r"```\w*\n(.*?)```", messages[-1]["content"], re.S):
            file.write_text(max(code, key=len))
        tested = check(job, folder)
        if tested.returncode == 0:
            break
        messages.append({"role": "user", "content": f"{tested.stdout[-1_000:]}\n{text}"})
    folder.with_suffix(".txt").write_text("\n=====\n".join(each["content"] for each in messages))
    return {"calls": len(counts), "tokens": sum(counts)}


def with_mini_swe_agent(job: Path, task: str, folder: Path, args: argparse.Namespace) -> dict:
    argv = [args.peers.resolve() / "mini-swe-agent/bin/python", BUGS / "with_mini_swe_agent.py"]
    argv += [args.url, f"{task} `{CHECK}` must pass.", str(MOST_CALLS), str(PEER_REPLY_TOKENS)]
    with folder.with_suffix(".txt").open("w") as log:
        ran = confined(argv, folder, stdout=subprocess.PIPE, stderr=log, check=True)
    return json.loads(ran.stdout.splitlines()[-1])


HARNESSES = {"ours": with_ours, "none": with_none, "mini-swe-agent": with_mini_swe_agent}


def run_job(job: Path, args: argparse.Namespace) -> dict:
    folder = args.out.resolve() / args.harness / job.name
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(job / "workspace", folder)
    began = time.monotonic()
    row = HARNESSES[args.harness](job, (job / "prompt.txt").read_text().strip(), folder, args)
    row |= {"seconds": round(time.monotonic() - began), "fixed": check(job, folder).returncode == 0}
    print(job.name, row, flush=True)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--set", choices=["tuning", "held_out"], default="tuning")
    add("--only", nargs="+", metavar="NAME", help="just these jobs of the set")
    add("--harness", choices=HARNESSES, default="ours")
    add("--peers", type=Path, metavar="DIR", help="where mini-swe-agent is, or gets, installed")
    add("--jobs", type=int, default=1, metavar="N", help="a baseline's jobs at once")
    add("--out", type=Path, required=True, metavar="DIR", help="for the results and transcripts")
    args = parser.parse_args()
    if args.harness == "mini-swe-agent":
        if not args.peers:
            parser.error("mini-swe-agent needs --peers")
        speed.PEERS = ["mini-swe-agent"]
        speed.install_peers(args.peers)
    jobs = [
        job for job in sorted((BUGS / args.set).iterdir()) if job.name in (args.only or [job.name])
    ]
    server = nullcontext(("", 0)) if args.harness == "ours" else llama_server.serving(args.jobs)
    with server as (args.url, _), ThreadPoolExecutor(args.jobs) as pool:
        rows = list(pool.map(lambda job: run_job(job, args), jobs))
    totals = {key: sum(row[key] for row in rows) for key in ("fixed", "calls", "tokens")}
    print(f"{args.harness}, {len(rows)} jobs: {totals}")


if __name__ == "__main__":
    main()
