"""Count how many small real jobs a model gets done, with this harness or with a peer."""

import argparse
import csv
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

from harness.formats.task_file import parse_task

HERE = Path(__file__).resolve().parent
ERRANDS = HERE / "errands"
SETS = ["tuning", "held_out"]
PEERS = {"pydantic-ai": "pydantic-ai", "smolagents": "smolagents[openai]"}
CONFIG = yaml.safe_load((ERRANDS / "harness.yaml").read_text())
TOOLS, BUDGET = list(CONFIG["tools"]), CONFIG["budget"]
SETTINGS = {key: CONFIG["model"][key] for key in ("temperature", "max_tokens")}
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


def check(errand: Path, project: Path) -> subprocess.CompletedProcess[str]:
    """Run the errand's criterion on a peer's result."""
    argv = [sys.executable, ERRANDS / "run_check.py"]
    env = os.environ | {"HARNESS_TASK_DIR": str(errand)}
    return subprocess.run(argv, cwd=project / "workspace", env=env, capture_output=True, text=True)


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


def copy_for_a_batch(project: Path) -> None:
    shutil.copytree(ERRANDS, project, ignore=shutil.ignore_patterns("solution"), dirs_exist_ok=True)
    for errand in errands(*SETS):
        copy_inputs(errand, project / errand.relative_to(ERRANDS) / "inputs")


def run_ours(chosen: list[Path], out: Path, args: argparse.Namespace) -> bool:
    """Run the errands as one batch, in a copy without the solutions, and read its CSV file."""
    project = out / "ours"
    copy_for_a_batch(project)
    # The rest of the environment stays, because a local model is found through it.
    env = os.environ | {"PATH": PATH, "PYTHONDONTWRITEBYTECODE": "1"}
    if args.api_base:
        env |= {"OPENAI_API_KEY": "none", "OPENAI_API_BASE": args.api_base}
    tasks = [str(errand.relative_to(ERRANDS) / "task.md") for errand in chosen]
    flags = ["--model", args.model, "-j", str(args.jobs), "--yes", "--json"]
    report = last_json_line([*speed.HARNESS, "batch", *tasks, *flags], project, env, project)[
        "report"
    ]
    if not report:
        raise SystemExit((project / "stderr.txt").read_text())
    with Path(report).with_suffix(".csv").open(encoding="utf-8-sig", newline="") as file:
        items = [item for item in csv.DictReader(file) if not item["held_up_by"]]
    for item in items:
        set_name, name, _ = item["task"].split("/")
        done = item["outcome"] == "done"
        row = {"harness": "ours", "model": item["model"], "set": set_name, "name": name}
        row |= {"done": done, "first": done and item["second_chances"] == "0"}
        row |= {"calls": int(item["llm_calls"]), "tokens": int(item["tokens"])}
        record(row | {"outcome": item["outcome"], "seconds": float(item["seconds"])}, out)
    return len(items) == len(chosen)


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
    """Run one errand through a peer, and let its check alone decide whether it is done.

    No check is run on the way, so the model gets no second try, and `first` equals `done`.
    """
    project = out / args.harness / errand.name
    shutil.rmtree(project, ignore_errors=True)
    copy_inputs(errand, project / "workspace")
    began = time.monotonic()
    facts = run_peer(errand, project, args)
    if not facts["calls"]:  # A server that never answered says nothing about the peer.
        raise RuntimeError(facts["outcome"])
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


def record(row: dict, out: Path) -> None:
    with (out / "results.jsonl").open("a") as file:
        file.write(json.dumps(row) + "\n")
    keys = ["done", "first", "calls", "tokens", "seconds"]
    print(f"{row['name']:<20}", *(f"{key}={row[key]}" for key in keys), flush=True)


def run_all(chosen: list[Path], out: Path, args: argparse.Namespace) -> bool:
    """Run the errands that have no result yet, and tell whether each of them got one."""
    finished = {row["name"] for row in results_in(out) if row["harness"] == args.harness}
    chosen = [errand for errand in chosen if errand.name not in finished]
    if args.harness == "ours":
        return not chosen or run_ours(chosen, out, args)
    complete = True
    pool = ThreadPoolExecutor(args.jobs)
    jobs = {pool.submit(run_errand, e, out, args): e for e in chosen}
    try:
        for job in as_completed(jobs):
            try:
                row = job.result()
            except RuntimeError as error:
                print(f"{jobs[job].name}: not recorded: {error}", file=sys.stderr)
                complete = False
                continue
            record(row, out)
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
