"""Count how many small real jobs a model gets done, with this harness or with a peer."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import speed
import yaml

from harness.task import parse_task

HERE = Path(__file__).resolve().parent
ERRANDS = HERE / "errands"
SETS = ["tuning", "held_out"]
PEERS = {"pydantic-ai": "pydantic-ai", "smolagents": "smolagents[openai]"}
TOOLS = ["read_file", "write_file", "edit_file", "list_files", "search_files", "run_shell"]
SETTINGS = {"temperature": 0, "max_tokens": 400}
BUDGET = {"max_llm_calls": 12, "max_wall_seconds": 3600}
# Every harness's commands find the same `python`, even where the system has none of that name.
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])


def errands(*sets: str) -> list[Path]:
    return [task.parent for name in sets for task in sorted(ERRANDS.glob(f"{name}/*/task.md"))]


def copy_inputs(errand: Path, target: Path) -> None:
    """Make `target` a fresh copy of the errand's workspace, which may be absent."""
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir(parents=True)
    if (errand / "workspace").is_dir():
        shutil.copytree(errand / "workspace", target, dirs_exist_ok=True)


def copy_check(errand: Path, project: Path) -> None:
    shutil.copy(errand / "check.py", project)
    shutil.copy(ERRANDS / "checks.py", project)
    copy_inputs(errand, project / "original")


def check(errand: Path, project: Path) -> subprocess.CompletedProcess[str]:
    """Run a fresh copy of the check, since a command of the model could have changed it."""
    copy_check(errand, project)
    argv = [sys.executable, "-B", "../check.py"]
    return subprocess.run(argv, cwd=project / "workspace", capture_output=True, text=True)


def last_json_line(argv: list, cwd: Path, env: dict[str, str], project: Path) -> dict:
    """Run a harness and return its result. Without one it is broken, which is no model's fault."""
    log = project / "stderr.txt"
    with log.open("w") as stderr:
        done = subprocess.run(
            argv, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=stderr
        )
    try:
        return json.loads(done.stdout.splitlines()[-1])
    except (IndexError, ValueError):
        raise RuntimeError(f"the harness gave no result\n{log.read_text()[-1_000:]}") from None


def run_ours(errand: Path, project: Path, args: argparse.Namespace) -> dict:
    provider, _, name = args.model.partition("/")
    model = {"provider": provider, "name": name or None, "api_base": args.api_base, **SETTINGS}
    model["small"] = True  # This is the default for a local model, and not for a served one.
    config = {"model": model, "tools": dict.fromkeys(TOOLS), "budget": BUDGET}
    (project / "harness.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    shutil.copy(errand / "task.md", project)
    copy_check(errand, project)
    # The rest of the environment stays, because a local model is found through it.
    env = os.environ | {"PATH": PATH, "PYTHONDONTWRITEBYTECODE": "1"}
    if args.api_base:
        env["OPENAI_API_KEY"] = "none"
    argv = [*speed.HARNESS, "run", "task.md", "--yes", "--json"]
    result = last_json_line(argv, project, env, project)
    if result["outcome"] in ("bad_input", "interrupted"):
        said = (project / "stderr.txt").read_text()[-1_000:]
        raise RuntimeError(f"the run ended with {result['outcome']}\n{said}")
    journal = next(project.glob("logs/*/journal.jsonl"))
    events = [json.loads(line) for line in journal.read_bytes().splitlines()]
    rounds = [event["checks"] for event in events if event["type"] == "checks"]
    calls = [event["about"] for event in events if event["type"] == "tool_call"]
    return {
        "calls": result["usage"]["llm_calls"],
        "tokens": result["usage"]["tokens"],
        "outcome": result["outcome"],
        # The task names the check, so the model can run or read it, which a peer's cannot.
        "used_check": any("check.py" in about for about in calls),
        **({"first": all(one["met"] for one in rounds[0])} if rounds else {}),
    }


def run_peer(errand: Path, project: Path, args: argparse.Namespace) -> dict:
    job = {
        "url": args.api_base,
        "model": args.model.partition("/")[2],
        "prompt": paragraph(errand),
        "settings": SETTINGS,
        "max_calls": BUDGET["max_llm_calls"],
        "timeout": BUDGET["max_wall_seconds"],
        "transcript": str(project / "transcript.txt"),
    }
    script = HERE / "errand_peers" / f"with_{args.harness.replace('-', '_')}.py"
    argv = [args.peers.resolve() / args.harness / "bin/python", "-B", script, json.dumps(job)]
    env = {"PATH": PATH, "HOME": str(project), **speed.ENVIRONMENT}
    env |= dict.fromkeys(("OPENAI_API_BASE", "OPENAI_BASE_URL"), args.api_base)
    return last_json_line(argv, project / "workspace", env, project)


def paragraph(errand: Path) -> str:
    return parse_task((errand / "task.md").read_text(), errand / "task.md").text


def run_errand(errand: Path, out: Path, args: argparse.Namespace) -> dict:
    """Run one errand in a fresh project, and let its check alone decide whether it is done.

    Where no check was run on the way, the model got no second try, so `first` equals `done`.
    """
    project = out / args.harness / errand.name
    shutil.rmtree(project, ignore_errors=True)
    copy_inputs(errand, project / "workspace")
    began = time.monotonic()
    facts = (run_ours if args.harness == "ours" else run_peer)(errand, project, args)
    seconds = round(time.monotonic() - began, 1)
    verdict = check(errand, project)
    done = verdict.returncode == 0
    return {
        "harness": args.harness,
        "model": args.model,
        "set": errand.parent.name,
        "name": errand.name,
        "done": done,
        "first": done,
        **facts,
        "seconds": seconds,
        "problem": (verdict.stdout + verdict.stderr).strip(),
    }


def results_in(out: Path) -> list[dict]:
    file = out / "results.jsonl"
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def run_all(chosen: list[Path], out: Path, args: argparse.Namespace) -> bool:
    """Run the errands that have no result yet, and tell whether each of them got one."""
    finished = {row["name"] for row in results_in(out) if row["harness"] == args.harness}
    complete = True
    pool = ThreadPoolExecutor(args.jobs)
    jobs = {pool.submit(run_errand, e, out, args): e for e in chosen if e.name not in finished}
    try:
        for job in as_completed(jobs):
            try:
                row = job.result()
            except RuntimeError as error:
                print(f"{jobs[job].name}: not recorded: {error}", file=sys.stderr)
                complete = False
                continue
            with (out / "results.jsonl").open("a") as file:
                file.write(json.dumps(row) + "\n")
            keys = ["done", "first", "calls", "tokens", "seconds"]
            print(f"{row['name']:<20}", *(f"{key}={row[key]}" for key in keys), flush=True)
    finally:
        pool.shutdown(cancel_futures=True)
    return complete


def table(results: list[dict]) -> Iterator[str]:
    def share(rows: list[dict], key: str) -> str:
        return f"{sum(row[key] for row in rows)} of {len(rows)}"

    yield "| Harness | Tuning | Held out | All | At the first answer | Model calls | Tokens |"
    yield "|---|---|---|---|---|---|---|"
    for harness in dict.fromkeys(row["harness"] for row in results):
        rows = [row for row in results if row["harness"] == harness]
        cells = [share([row for row in rows if row["set"] == name], "done") for name in SETS]
        cells += [share(rows, "done"), share(rows, "first")]
        cells += [f"{sum(row[key] for row in rows):,}" for key in ("calls", "tokens")]
        yield f"| {harness} | {' | '.join(cells)} |"


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--set", choices=[*SETS, "all"], default="tuning", help="default tuning")
    add("--only", nargs="+", metavar="NAME", help="just these errands of the set")
    add("--harness", choices=["ours", *PEERS], default="ours", help="default ours")
    add("--model", default="local", metavar="provider/name", help="default local")
    add("--api-base", metavar="URL", help="an OpenAI-style server that needs no key")
    add("--peers", type=Path, metavar="DIR", help="where the peers are, or get, installed")
    add("--jobs", type=int, default=1, metavar="N", help="errands at once; default 1")
    add("--out", type=Path, metavar="DIR", help="keep everything here, and skip finished errands")
    add("--table", action="store_true", help="print the results under --out, and run nothing")
    args = parser.parse_args()
    args.errands = errands(*(SETS if args.set == "all" else [args.set]))
    if unknown := set(args.only or ()) - {errand.name for errand in args.errands}:
        parser.error(f"not in the set {args.set}: {', '.join(sorted(unknown))}")
    if args.jobs < 1:
        parser.error("--jobs must be at least 1")
    if args.table and not args.out:
        parser.error("--table needs --out")
    if args.harness in PEERS and not (args.peers and args.api_base and "/" in args.model):
        parser.error("a peer needs --peers, --api-base and --model openai/NAME")
    return args


def main() -> None:
    args = arguments()
    if args.table:
        print(*table(results_in(args.out)), sep="\n")
        return
    if args.harness in PEERS:
        speed.PEERS = [PEERS[args.harness]]  # Only the peer in hand gets installed.
        speed.install_peers(args.peers)
    chosen = [errand for errand in args.errands if not args.only or errand.name in args.only]
    with tempfile.TemporaryDirectory() as scratch:
        complete = run_all(chosen, (args.out or Path(scratch)).resolve(), args)
    sys.exit(0 if complete else 1)


if __name__ == "__main__":
    main()
