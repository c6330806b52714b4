"""Parse the command line and hand over. A command's code is imported only when it is used."""

import argparse
import importlib
import io
import os
import signal
import sys
import threading
from typing import Any, NoReturn

from harness.cli.results import json_without_a_run
from harness.errors import EXIT_CODES, InputError
from harness.util.text import printable
from harness.util.version import __version__

EPILOG = """examples:
  %(prog)s run tasks/hello.md --dry-run
  %(prog)s run tasks/hello.md --yes

exit codes: 0 done, 1 not done, 2 bad input or set-up, 3 budget spent, 4 model failure,
130 interrupted (143 on SIGTERM)"""


def build_parser() -> argparse.ArgumentParser:
    """Each command is the file of its name in this folder, with a function `main(args)`."""
    parser = argparse.ArgumentParser(
        description="A small agent harness: the model proposes, code decides.",
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"agent-harness {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    run = _add_command(commands, "run", "run a task (.md) or a program (.py)")
    run.epilog = "A task's Driver adds flags after FILE; --dry-run lists them."
    run.add_argument("file", metavar="FILE")
    _add_config(run)
    run.add_argument(
        "--model",
        metavar="PROVIDER/NAME",
        help="use this model, such as ollama/qwen3:8b or openai/gpt-5.4-mini",
    )
    run.add_argument(
        "--dry-run", action="store_true", help="check the files and print the plan; call no model"
    )
    _add_launch_flags(run)
    run.add_argument("--run-folder", help=argparse.SUPPRESS)  # set by --detach

    _add_command_on_a_run(commands, "status", "running, finished or crashed; and the recent runs")

    log = _add_command_on_a_run(commands, "log", "show a run's events")
    log.add_argument("--follow", "-f", action="store_true", help="keep printing until the run ends")

    _add_command_on_a_run(commands, "stop", "stop a run cleanly")

    resume = _add_command_on_a_run(
        commands, "resume", "go on with a run, under today's config and policy"
    )
    _add_launch_flags(resume)

    replay = _add_command_on_a_run(
        commands, "replay", "decide a run's calls again, with no model and no effects"
    )
    replay.add_argument(
        "--policy",
        metavar="FILE",
        help="add this policy, and show which recorded call it would have stopped",
    )

    undo = _add_command_on_a_run(commands, "undo", "put back what a run's file tools changed")
    _add_yes(undo)

    init = _add_command(commands, "init", "write a starter project; overwrites nothing")
    init.add_argument("folder", nargs="?", default=".", metavar="DIR")
    return parser


def _add_command(commands: Any, name: str, help: str) -> argparse.ArgumentParser:
    # No abbreviations, or a driver's `--mod` could be taken for `--model`.
    return commands.add_parser(name, help=help, description=help, allow_abbrev=False)


def _add_command_on_a_run(commands: Any, name: str, help: str) -> argparse.ArgumentParser:
    command = _add_command(commands, name, help)
    command.add_argument("run", nargs="?", metavar="RUN", help="default: the latest")
    _add_config(command)
    return command


def _add_config(command: argparse.ArgumentParser) -> None:
    command.add_argument("--config", metavar="FILE", help="default: harness.yaml")


def _add_yes(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--yes", action="store_true", help="answer every question with yes; this lifts no block"
    )


def _add_launch_flags(command: argparse.ArgumentParser) -> None:
    _add_yes(command)
    command.add_argument("--json", action="store_true", help="print the result as one JSON object")
    command.add_argument(
        "--detach", action="store_true", help="run in the background and print the run's id"
    )


def dispatch(argv: list[str]) -> int:
    """Run one command line, and return its exit code."""
    parser = build_parser()
    args, unknown = parser.parse_known_args(argv or ["--help"])
    if unknown and args.command != "run":
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    args.argv = argv
    args.driver_flags = unknown
    try:
        return importlib.import_module(f"harness.cli.{args.command}").main(args)
    except BrokenPipeError:  # as in `log | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (InputError, OSError) as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        if getattr(args, "json", False):
            print(json_without_a_run("bad_input"))
        return EXIT_CODES["bad_input"]
    except KeyboardInterrupt:
        return EXIT_CODES["interrupted"]


def main(argv: list[str] | None = None) -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    code = dispatch(sys.argv[1:] if argv is None else argv)
    if any(thread.name == "harness-worker" for thread in threading.enumerate()):
        os._exit(code)  # The run is over and written down, and an abandoned call must not go on.
    sys.exit(code)


def auto_run() -> NoReturn:
    """`auto-run program.py | status | log | stop`. A program starts in the background."""
    argv = sys.argv[1:]
    if argv == ["help"]:
        argv = ["--help"]
    elif argv and argv[0].endswith(".py"):
        argv = ["run", *argv, "--detach"]
    main(argv)
