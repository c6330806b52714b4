"""Parse the command line and hand over. A command's code is imported only when it is used."""

import argparse
import importlib
import io
import json
import os
import sys
import threading
from typing import NoReturn

from harness import __version__
from harness.errors import EXIT_CODES, InputError
from harness.util.text import printable

# name: (module, help, flags)
COMMANDS = {
    "run": ("launch", "run a task (.md) or a program (.py)", "model dry-run yes json detach"),
    "status": ("watch", "running, finished or crashed; and the recent runs", ""),
    "log": ("watch", "show a run's events", "follow"),
    "stop": ("watch", "stop a run cleanly", ""),
    "resume": ("launch", "go on with a run, under today's config and policy", "yes json detach"),
    "replay": ("replay", "decide a run's calls again, with no model and no effects", "policy"),
    "undo": ("undo", "put back what a run's file tools changed", "yes"),
    "init": ("init", "write a starter project; overwrites nothing", ""),
}
FLAGS = {
    "model": ("PROVIDER/NAME", "use this model, such as ollama/qwen3:8b or openai/gpt-5.4-mini"),
    "policy": ("FILE", "add this policy, and show which recorded call it would have stopped"),
    "dry-run": (None, "check the files and print the plan; call no model"),
    "yes": (None, "answer every question with yes; this lifts no block"),
    "json": (None, "print the result as one JSON object"),
    "detach": (None, "run in the background and print the run's id"),
    "follow": (None, "keep printing until the run ends"),
}
EPILOG = """examples:
  %(prog)s run tasks/hello.md --dry-run
  %(prog)s run tasks/hello.md --yes

exit codes: 0 done, 1 not done, 2 bad input or set-up, 3 budget spent, 4 model failure,
130 interrupted (143 on SIGTERM)"""


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description="A small agent harness: the model proposes, code decides.",
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"agent-harness {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, help, flags) in COMMANDS.items():
        command = commands.add_parser(name, help=help, description=help, allow_abbrev=False)
        if name == "init":
            command.add_argument("folder", nargs="?", default=".", metavar="DIR")
            continue
        if name == "run":
            command.add_argument("file", metavar="FILE")
            command.add_argument("--run-folder", help=argparse.SUPPRESS)  # set by --detach
            command.epilog = "A task's Driver adds flags after FILE; --dry-run lists them."
        else:
            command.add_argument("run", nargs="?", metavar="RUN", help="default: the latest")
        command.add_argument("--config", metavar="FILE", help="default: harness.yaml")
        for flag in flags.split():
            value, help = FLAGS[flag]
            names = [f"--{flag}", *(["-f"] if flag == "follow" else [])]
            if value:
                command.add_argument(*names, metavar=value, help=help)
            else:
                command.add_argument(*names, action="store_true", help=help)
    return parser


def without_a_run(outcome: str, answer: str = "") -> str:
    """What `--json` prints when nothing was started. It has the same keys as ever."""
    usage = {"llm_calls": 0, "tool_calls": 0, "tokens": 0, "cost_usd": 0.0}
    result = {"run": None, "outcome": outcome, "answer": answer}
    return json.dumps({**result, "checks": [], "usage": usage, "report": None})


def dispatch(argv: list[str]) -> int:
    parser = build_parser()
    args, unknown = parser.parse_known_args(argv or ["--help"])
    if unknown and args.command != "run":
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    args.argv, args.driver_flags = argv, unknown
    try:
        module = importlib.import_module(f"{__package__}.{COMMANDS[args.command][0]}")
        return getattr(module, args.command)(args)
    except BrokenPipeError:  # as in `log | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + 13
    except (InputError, OSError) as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        if getattr(args, "json", False):
            print(without_a_run("bad_input"))
        return EXIT_CODES["bad_input"]
    except KeyboardInterrupt:
        return EXIT_CODES["interrupted"]


def main(argv: list[str] | None = None) -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    code = dispatch(sys.argv[1:] if argv is None else argv)
    if any(thread.name == "harness-worker" for thread in threading.enumerate()):
        os._exit(code)  # the run is over and written down; an abandoned call must not go on
    sys.exit(code)


def auto_run() -> NoReturn:
    """`auto-run program.py | status | log | stop`. A program starts in the background."""
    argv = ["--help"] if sys.argv[1:] == ["help"] else sys.argv[1:]
    main(["run", *argv, "--detach"] if argv and argv[0].endswith(".py") else argv)
