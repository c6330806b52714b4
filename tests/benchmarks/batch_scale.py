"""How close a batch comes to the ideal time, and how its memory grows."""

import argparse
import json
import resource
import sys
import tempfile
import time
from pathlib import Path

import yaml
from instant_model import MODEL, InstantModel
from speed import HARNESS, Bench

JOBS = 32
SECONDS_A_REQUEST = 1
TASK = "Write {{number}} to out.txt.\n# Done means\n- out.txt was written\n"


class SlowModel(InstantModel):
    """A scripted model for many runs at once. It has each one write a file, and then answers."""

    request_queue_size = 4 * JOBS

    def answer(self, body: bytes) -> bytes:
        time.sleep(SECONDS_A_REQUEST)
        message: dict = {"role": "assistant", "content": "Written."}
        if json.loads(body)["messages"][-1]["role"] != "tool":
            arguments = json.dumps({"path": "out.txt", "content": "1"})
            function = {"name": "write_file", "arguments": arguments}
            message["tool_calls"] = [{"id": "call", "type": "function", "function": function}]
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        usage = {"prompt_tokens": len(body) // 4, "completion_tokens": 10}
        return json.dumps({"model": MODEL, "choices": [choice], "usage": usage}).encode()


def disk_use(project: Path) -> tuple[int, float]:
    """The number of files and folders in the records, and the megabytes that they take."""
    paths = [*project.glob("logs/**/*"), *project.glob("reports/*")]
    return len(paths), sum(path.lstat().st_blocks for path in paths) * 512 / 2**20


def cpu_seconds_of_children() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def measure(items: int, agent: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        for note in bench.project.glob("workspace/note-*.txt"):
            note.unlink()
        model = {"provider": "openai", "name": MODEL, "api_base": SlowModel().url}
        settings = yaml.safe_dump({"model": model, "params": {"number": None}})
        (bench.project / "task.md").write_text(f"---\n{settings}---\n{TASK}")
        (bench.project / "inputs.csv").write_text("\n".join(["number", *map(str, range(items))]))
        flags = ["--inputs", "inputs.csv", "-j", str(JOBS), "--max-cost", "100", "--yes"]
        argv = [sys.executable, agent, "batch", "task.md", *flags]
        # The first chart on a machine takes seconds, as matplotlib indexes its fonts.
        bench.time([sys.executable, "-c", "import matplotlib.figure"], bench.project)
        cpu_before = cpu_seconds_of_children()
        sample = bench.time(argv, bench.project, f"{items} of {items} done")
        cpu = cpu_seconds_of_children() - cpu_before
        files, megabytes = disk_use(bench.project)
    ideal = items * 2 * SECONDS_A_REQUEST / JOBS
    time_cells = f"{sample['whole']:.1f} s | {ideal:.1f} s | {sample['whole'] / ideal:.2f}"
    size_cells = f"{sample['memory']:.0f} MB | {megabytes:.0f} MB in {files:,} files"
    return f"| {items:,} | {time_cells} | {cpu:.1f} s | {size_cells} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[200, 2_000], metavar="ITEMS")
    parser.add_argument("--agent", default=HARNESS[1], help="the agent.py of another checkout")
    args = parser.parse_args()
    print(f"| Items at `-j {JOBS}` | Time | Ideal | Ratio | Processor | Peak memory | Records |")
    print("|---|---|---|---|---|---|---|")
    for items in args.sizes:
        print(measure(items, str(Path(args.agent).resolve())), flush=True)


if __name__ == "__main__":
    main()
