"""Parse the command line and hand over. A command's code is imported only when it is used."""

import argparse
import importlib
import io
import json
import os
import shlex
import signal
import sys
import threading
from pathlib import Path
from typing import Any, NoReturn

from harness.errors import DISK_FAULTS, EXIT_CODES, InputError
from harness.text import printable
from harness.version import __version__

EPILOG = """examples:
  %(prog)s run tasks/hello.md --dry-run
  %(prog)s run tasks/hello.md --yes
  %(prog)s run -p "Fix the failing test" -C . --check '`pytest -q` passes'
  %(prog)s say "Now add a test for the empty list"

exit codes: 0 done, 1 not done, 2 bad input or set-up, 3 budget spent, 4 model failure,
5 waiting for an answer, 130 interrupted (143 on SIGTERM)"""
# A command is the function `main(args)` in the file of its name, unless it shares a file. Then the
# function has the command's name.
FILES = {"resume": "run", "say": "run", "log": "status", "stop": "status", "replay": "status"}
FILES |= {"diff": "undo"}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description="A small agent harness: the model proposes, code decides.",
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"agent-harness {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    run = _add_command(commands, "run", "run a task (.md) or a program (.py)", add_help=False)
    run.add_argument(
        "-h",
        "--help",
        action="store_const",
        const=run.format_help,
        help="show this, and with FILE or --driver the driver's flags",
    )
    run.add_argument("file", nargs="?", metavar="FILE")
    run.add_argument(
        "-p", dest="prompt", metavar="TEXT", help="the task's text, in place of FILE; - reads stdin"
    )
    run.add_argument("-C", dest="workspace", metavar="DIR", help="work in this folder")
    _add_shared_flag(run, "--driver", "TOOL", "call this tool in place of the model")
    _add_task_flags(run)
    run.add_argument(
        "--dry-run", action="store_true", help="check the files and print the plan; call no model"
    )
    _add_launch_flags(run)
    run.add_argument("--run-folder", help=argparse.SUPPRESS)  # set by --detach

    _add_conversations(commands)
    _add_batch(commands)
    commands.add_parser("worker")  # A cluster runs it. Having no help, it is not listed.

    say = _add_command(commands, "say", "steer a run, answer it, or follow up on it")
    say.add_argument("text", metavar="TEXT", help="- reads stdin")
    _add_run(say)
    _add_yes(say)
    _add_json(say)
    _add_new_cap(say)
    _add_settings(say)

    status = _add_command_on_a_run(commands, "status", "how a run stands; and the recent runs")
    _add_json(status)

    log = _add_command_on_a_run(commands, "log", "show a run's events")
    log.add_argument("--follow", "-f", action="store_true", help="keep printing until the run ends")
    log.add_argument("--full", action="store_true", help="all that was sent and received")

    _add_command_on_a_run(commands, "stop", "stop a run cleanly")

    resume = _add_command_on_a_run(
        commands, "resume", "go on with a run, under today's config and policy"
    )
    _add_launch_flags(resume)
    _add_new_cap(resume)
    _add_settings(resume)
    resume.add_argument("--apply", action="store_true", help="of a batch: bring its changes back")

    replay = _add_command_on_a_run(
        commands, "replay", "decide a run's calls again, with no model and no effects"
    )
    replay.add_argument(
        "--policy",
        metavar="FILE",
        help="add this policy, and show which recorded call it would have stopped",
    )

    undo = _add_command_on_a_run(commands, "undo", "put back the files that a run changed")
    undo.add_argument("--last", action="store_true", help="only those of its last turn")
    _add_yes(undo)

    _add_command_on_a_run(commands, "diff", "print a run's changes as a patch for `git apply`")

    init = _add_command(commands, "init", "write a starter project; overwrites nothing")
    init.add_argument("folder", nargs="?", default=".", metavar="DIR")

    trust = _add_command(commands, "trust", "let a folder's config, tools, .env and memory apply")
    trust.add_argument("folder", nargs="?", default=".", metavar="DIR")
    trust.add_argument("--revoke", action="store_true", help="work there without them instead")
    return parser


def _add_conversations(commands: Any) -> None:
    chat = _add_command(commands, "chat", "talk to the model at a prompt")
    chat.add_argument("run", nargs="?", metavar="RUN", help="come back to this run")
    chat.add_argument("-p", dest="prompt", metavar="TEXT", help="the first message")
    chat.add_argument("-C", dest="workspace", metavar="DIR", help="work in this folder")
    chat.set_defaults(max_cost=None)  # It is among the shared flags.
    acp = _add_command(commands, "acp", "serve an editor by the Agent Client Protocol")
    for command in (chat, acp):
        _add_task_flags(command)
        _add_yes(command)


def _add_task_flags(command: argparse.ArgumentParser) -> None:
    _add_shared_flag(command, "--check", "CRITERION", 'an item of "Done means"; may be repeated')
    _add_shared_flag(command, "--max-cost", "USD", "a cap on the cost of the model calls")
    _add_shared_flag(command, "--var", "NAME=VALUE", "a parameter's value; may be repeated")
    _add_config(command)
    _add_settings(command)
    command.add_argument(
        "--model",
        metavar="PROVIDER/NAME",
        help="use this model, such as ollama/qwen3:8b or openai/gpt-5.4-mini",
    )


def _add_batch(commands: Any) -> None:
    batch = _add_command(commands, "batch", "run tasks on many inputs and models, and compare")
    add = batch.add_argument
    add("tasks", nargs="+", metavar="TASK")
    inputs = batch.add_mutually_exclusive_group()
    inputs.add_argument("--inputs", metavar="FILE", help="a CSV, TSV or JSONL file of parameters")
    inputs.add_argument("--each", metavar="GLOB", help="each such file, as the parameter `file`")
    add("--model", action="append", default=[], metavar="PROVIDER/NAME", help="may be repeated")
    add("--repeats", type=int, default=1, metavar="N", help="runs of each input; default 1")
    add("--attempts", type=int, metavar="N", help="answers that an item may give; default 4")
    add("-C", dest="workspace", metavar="DIR", help="work in copies of this folder")
    add("--var", action="append", default=[], metavar="NAME=VALUE", help="a value for every item")
    add("--check", action="append", default=[], metavar="CRITERION", help="one more criterion")
    add("-j", dest="jobs", type=int, metavar="N", help="items at once; default 4")
    add("--max-cost", metavar="USD", help="one cap over all items")
    add("--scheduler", metavar="ADDRESS", help="run the items on this Dask cluster")
    add("--apply", action="store_true", help="bring the changes of done items back")
    add("--dry-run", action="store_true", help="check everything and print the plan")
    _add_config(batch)
    _add_settings(batch)
    _add_yes(batch)
    _add_json(batch)


def _add_command(commands: Any, name: str, help: str, **options: Any) -> argparse.ArgumentParser:
    # No abbreviations, or a driver's `--mod` could be taken for `--model`.
    return commands.add_parser(name, help=help, description=help, allow_abbrev=False, **options)


def _add_command_on_a_run(commands: Any, name: str, help: str) -> argparse.ArgumentParser:
    command = _add_command(commands, name, help)
    _add_run(command)
    return command


def _add_run(command: argparse.ArgumentParser) -> None:
    command.add_argument("run", nargs="?", metavar="RUN", help="default: the latest")
    _add_config(command)


def _add_shared_flag(command: argparse.ArgumentParser, flag: str, value: str, help: str) -> None:
    """Add a flag that a driver may have too. It is kept as typed until the driver is known."""
    command.set_defaults(shared_flags=[])
    command.add_argument(
        flag,
        dest="shared_flags",
        action="append",
        nargs="?",
        const=(flag, None),
        type=lambda typed: (flag, typed),
        metavar=value,
        help=help,
    )


def _add_new_cap(command: argparse.ArgumentParser) -> None:
    command.add_argument("--max-cost", metavar="USD", help="a new cap on the whole run's cost")


def _add_json(command: argparse.ArgumentParser) -> None:
    command.add_argument("--json", action="store_true", help="print the result as one JSON object")


def _add_config(command: argparse.ArgumentParser) -> None:
    command.add_argument("--config", metavar="FILE", help="default: harness.yaml")


def _add_settings(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--set",
        dest="settings",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change a key of the config, as in policy.network=true; may be repeated",
    )
    command.add_argument(
        "--may-change",
        dest="settings",
        action="append",
        type=lambda glob: f"policy.may_change={json.dumps([glob], ensure_ascii=False)}",
        metavar="GLOB",
        help="tests or other files that judge, and that the run may change; may be repeated",
    )


def _add_yes(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--yes", action="store_true", help="give every approval; this lifts no block"
    )


def _add_launch_flags(command: argparse.ArgumentParser) -> None:
    _add_yes(command)
    _add_json(command)
    command.add_argument(
        "--detach", action="store_true", help="run in the background and print the run's id"
    )


def dispatch(argv: list[str]) -> int:
    """Run one command line, and return its exit code."""
    parser = build_parser()
    args, unknown = parser.parse_known_args(argv or ["--help"])
    if args.command == "run" and args.prompt is not None and unknown:
        # Fill the place of FILE, or the value of a driver's flag would be taken for it.
        args, unknown = parser.parse_known_args(["run", "no file", *argv[1:]])
        args.file = None
    # After a flag, argparse no longer looks for a positional argument that is optional.
    optional = {"run": "file", "say": "run", "chat": "run"}.get(args.command)
    if optional and getattr(args, optional) is None and unknown and unknown[0][:1] != "-":
        setattr(args, optional, unknown.pop(0))
    if unknown and args.command != "run":
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    args.argv = argv
    args.driver_flags = unknown
    try:
        module = importlib.import_module(f"harness.cli.{FILES.get(args.command, args.command)}")
        return getattr(module, args.command if args.command in FILES else "main")(args)
    except BrokenPipeError:  # as in `log | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (InputError, OSError) as error:
        outcome, problem = "bad_input", str(error)
        if isinstance(error, OSError) and error.errno in DISK_FAULTS:
            outcome, problem = "error", f"nothing can be written: {DISK_FAULTS[error.errno]}"
        print(f"error: {printable(problem)}", file=sys.stderr)
        if getattr(args, "json", False):
            print(json_without_a_run(outcome))
        return EXIT_CODES[outcome]
    except KeyboardInterrupt:
        return EXIT_CODES["interrupted"]


def json_without_a_run(outcome: str, answer: str = "") -> str:
    """What `--json` prints if nothing was started. It has the usual keys, for the caller's sake."""
    usage = {"llm_calls": 0, "tool_calls": 0, "tokens": 0, "cost_usd": 0.0}
    result = {"run": None, "outcome": outcome, "answer": answer}
    return json.dumps({**result, "checks": [], "usage": usage, "report": None, "files_changed": []})


def command_for(words: list[str], config: str, yes: bool = False) -> str:
    """A command of ours, as the user would type it from the current folder."""
    if Path(config) != Path("harness.yaml").resolve() and Path(config).is_file():
        words = [*words, "--config", config]
    if yes:
        words = [*words, "--yes"]
    program = "python agent.py" if sys.argv[0].endswith("agent.py") else "agent-harness"
    return f"{program} {shlex.join(words)}"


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
