"""The files that judge: a check's script, and the tests, settings and expected output it finds.

The judged cannot change the judge. If a run has changed any of these, the check must also pass
with them as they were.
"""

import os
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from harness.errors import ToolError
from harness.events import Event
from harness.formats.command_line import TEXT_PROGRAMS, parse
from harness.globs import matches
from harness.workspace import Workspace

_TESTS = """test/** tests/** __tests__/** spec/** testdata/** __snapshots__/**
    test_* test.* tests.* *_test.* *_tests.* *.test.* *.spec.* *_spec.rb"""
_SETTINGS = """conftest.py pytest.ini .pytest.ini pytest.toml tox.ini setup.cfg pyproject.toml
    noxfile.py test*/__init__.py sitecustomize.py pytest.py unittest.py pytest/** unittest/**
    Makefile makefile GNUmakefile justfile package.json jest.config.* vitest.config.* .mocharc.*
    Cargo.toml .rspec phpunit.xml* .coveragerc ruff.toml .ruff.toml mypy.ini .flake8 .eslintrc*
    eslint.config.*"""
_EXPECTED = "expected.* expected_out* expected/** *.expected *.golden golden/**"
TESTS = [f"**/{name}" for name in _TESTS.split()]
SETTINGS = [f"**/{name}" for name in _SETTINGS.split()]
EXPECTED = [f"**/{name}" for name in _EXPECTED.split()]
_SHELL = re.compile(r"(ba|da|z)?sh")
_RUNS_A_FILE = re.compile(
    rf"{_SHELL.pattern}|python[\d.]*|pytest|unittest|node|bun|tsx|ruby|perl|php|Rscript|source|run"
)
_TAKES_NO_SCRIPT = ("-c", "-e", "-n", "--check")
_RECIPES = {"make": "Makefile", "just": "justfile", "npm": "package.json"}
_NAMED_AS_A_CHECK = re.compile(r"(?<![\w.-])(?:checks?|verify)(?:[_-]\w+)?\.\w+")


def is_test(name: str) -> bool:
    return matches(name, TESTS) and not matches(name, SETTINGS)


def scripts_of(command: str) -> list[str]:
    """Globs for the files that a command runs. It may run them from any folder."""
    names = []
    for words in _commands_in(command):
        names += [word for word in words[:1] if "/" in word]
        for index, word in enumerate(words):
            if _RUNS_A_FILE.fullmatch(os.path.basename(word)):
                names += _script_among(words[index:])
    return [f"**/{_sure_part_of(name)}" for name in names]


def _sure_part_of(script: str) -> str:
    """The end of a path, as far as it does not depend on where the command runs."""
    path = os.path.normpath(script.partition("::")[0])
    if path.startswith(("/", "~", "$")):
        return os.path.basename(path)
    return path.rpartition("../")[2]


def _script_among(words: list[str]) -> list[str]:
    is_shell = _SHELL.fullmatch(os.path.basename(words[0]))
    names = []
    for before, word in pairwise(words):
        if word in _TAKES_NO_SCRIPT and not (is_shell and word == "-e"):
            break
        if before == "-m":
            return [f"{word.replace('.', '/')}.py"]
        if not word.startswith("-"):
            names.append(word)
            may_be_an_options_value = before.startswith("-") and "." not in word
            if not may_be_an_options_value:
                break
    return names


def _commands_in(line: str) -> list[list[str]]:
    """The words of each command, with those of a line that it hands to `sh -c`."""
    commands = [command.words for command in parse(line).commands if command.words]
    for program, *arguments in list(commands):
        for option, inner in pairwise(arguments):
            if _SHELL.fullmatch(os.path.basename(program)) and re.fullmatch(r"-\w*c", option):
                commands += _commands_in(inner)
    return commands


def with_inner_checks(
    command: str, workspace: Workspace, read: Callable[[Path], bytes] = Path.read_bytes
) -> str:
    """The command, and a line for each check that its shell script or its recipes run.

    These also run the program that is being worked on, so only a name can tell the two apart.
    """
    words = [word for words in _commands_in(command) for word in words]
    wrappers = [_RECIPES.get(word, word) for word in words if word in _RECIPES or ".sh" in word]
    lines = [command]
    for name in wrappers:
        with suppress(ToolError, OSError):
            file = workspace.resolve(name)
            if file.is_file():
                checks = _NAMED_AS_A_CHECK.findall(read(file).decode(errors="replace"))
                lines += [f"run {check}" for check in checks]
    return "\n".join(lines)


def among(names: Iterable[str], command: str) -> list[str]:
    """Those of the files that judge for this command. One that only reads text runs no test."""
    globs = EXPECTED
    if not all(words[0] in TEXT_PROGRAMS for words in _commands_in(command)):
        globs = [*EXPECTED, *TESTS, *SETTINGS, *scripts_of(command)]
    return [name for name in names if matches(name, globs)]


def trials(
    command: str, old: Collection[str], new: Collection[str], had_tests: bool
) -> list[list[str]]:
    """The sets of files to put back. The check must pass with one of them, if there are any.

    `old` files were changed or deleted by the run, and `new` ones were made by it.
    """
    scripts = [*scripts_of(command), *EXPECTED]
    old = among(old, command)
    # A script that was not there is the run's work, unless it takes the place of a test runner.
    new = [n for n in among(new, command) if matches(n, SETTINGS) or not matches(n, scripts)]
    if not had_tests and any(map(is_test, new)):  # The first tests bring their own settings.
        old, new = [name for name in old if matches(name, scripts)], []
    # The check may ask for the new tests, as by their names or by their coverage.
    without_new_tests = [*old, *(name for name in new if not is_test(name))]
    if not without_new_tests:
        return []
    return [[*old, *new], without_new_tests] if any(map(is_test, new)) else [without_new_tests]


def approved_in(events: list[Event]) -> set[str]:
    """The files of which a person saw and approved each edit. A command shows no edit."""
    approved, others, always = set(), set(), set()
    was_seen = False
    for event in events:
        match event["type"]:
            case "approval":
                was_seen = event["answer"] in ("yes", "always") and event["subject"] not in always
                if event["answer"] == "always":
                    always.add(event["subject"])
            case "tool_result":
                was_seen = False
            case "file_change" if was_seen and "seen" not in event:
                approved.add(event["name"])
            case "file_change":
                others.add(event["name"])
    return approved - others
