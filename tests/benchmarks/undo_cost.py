"""What undo's snapshot adds to each command in a large workspace, and how long big edits take."""

import json
import os
import statistics
import tempfile
from pathlib import Path

import harness
from harness import logger

FILES = 20_000
COMMANDS = 11
IGNORED = [f"*.ext{number}" for number in range(100)]


def seconds_of_each(calls: list, files: dict[str, str | bytes]) -> list[float]:
    """Run the calls on a scripted model, and time each from the gate's decision to its result."""
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder)
        (project / "harness.yaml").write_text("policy: {sandbox: required}")
        (project / "task.md").write_text("Work.")
        for name, text in files.items():
            file = project / "workspace" / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(text if isinstance(text, bytes) else text.encode())
        steps = iter([*calls, "Done."])
        model = harness.scripted_model(lambda messages: next(steps))
        model.config = model.config.model_copy(
            update={"max_tokens": 10**6, "context_tokens": 10**7}
        )
        harness.run_task(
            project / "task.md", config=project / "harness.yaml", model=model, yes=True
        )
        events = logger.read(next(project.glob("logs/*/journal.jsonl")))
    times = [event["elapsed"] for event in events if event["type"] in ("tool_call", "tool_result")]
    return [end - start for start, end in zip(times[::2], times[1::2], strict=True)]


def main() -> None:
    many = {f"d{n // 50}/f{n}.py": f"value = {n}\n" * 40 for n in range(FILES)}
    many[".gitignore"] = "\n".join(IGNORED)
    commands = [("run_shell", {"command": f"echo {n}"}) for n in range(COMMANDS)]
    _, *empty = seconds_of_each(commands, {})
    first, *later, search = seconds_of_each([*commands, ("search_files", {"query": "z"})], many)
    rows = {
        "A command, empty workspace": statistics.median(empty),
        f"The first command, {FILES:,} files": first,
        f"A later command, {FILES:,} files": statistics.median(later),
        f"A search of {FILES:,} files": search,
    }

    photos = {f"photos/{n}.jpg": os.urandom(2_000_000) for n in range(100)}
    move = ("run_shell", {"command": "mv photos album"})
    [rows["The first command moves 200 MB of photos"]] = seconds_of_each([move], photos)

    table = "1,0,0\n0,0,1\n0,1,0\n" * 7_500
    old, new = (
        json.dumps([{"id": n, "v": n * k % 7} for n in range(6_000)], indent=1) for k in (1, 2)
    )
    near = "0\n" * 20_000
    files = {"a.csv": f"{table}x\n{table}", "b.json": old, "c": "0\n" * 2_000_000}
    edits = {
        "One line of a repetitive 270 KB table": (
            "edit_file",
            {"path": "a.csv", "old": "x", "new": "y"},
        ),
        "A rewrite of 170 KB of JSON": ("write_file", {"path": "b.json", "content": new}),
        "An edit that nearly matches in 4 MB": (
            "edit_file",
            {"path": "c", "old": f"{near}1", "new": ""},
        ),
    }
    rows |= zip(edits, seconds_of_each(list(edits.values()), files), strict=True)
    print("| What | Seconds |\n|---|---|")
    for title, seconds in rows.items():
        print(f"| {title} | {seconds:.2f} |")


if __name__ == "__main__":
    main()
