"""The files that judge: a check's script, and the tests and test settings that it finds.

The judged cannot change the judge. If a run has changed any of these, the check must also pass
with them as they were.
"""

import os
import re
from collections.abc import Collection, Iterable
from itertools import pairwise

from harness.events import Event
from harness.formats.command_line import TEXT_PROGRAMS, simple_commands
from harness.globs import matches

_TESTS = """test/** tests/** __tests__/** spec/** testdata/** __snapshots__/**
    test_* test.* tests.* *_test.* *_tests.* *.test.* *.spec.* *_spec.rb"""
_SETTINGS = """conftest.py pytest.ini .pytest.ini pytest.toml tox.ini setup.cfg pyproject.toml
    noxfile.py test*/__init__.py sitecustomize.py pytest.py unittest.py pytest/** unittest/**
    Makefile makefile GNUmakefile justfile package.json jest.config.* vitest.config.* .mocharc.*
    Cargo.toml .rspec phpunit.xml*"""
TESTS = [f"**/{name}" for name in _TESTS.split()]
SETTINGS = [f"**/{name}" for name in _SETTINGS.split()]
_RUNS_A_FILE = re.compile(
    r"python[\d.]*|pytest|(ba|z)?sh|node|tsx|ruby|perl|php|Rscript|source|run"
)
_TAKES_NO_SCRIPT = ("-c", "-e", "-n", "--check")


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
    return [f"**/{os.path.normpath(name).lstrip('/')}" for name in names]


def _script_among(words: list[str]) -> list[str]:
    for before, word in pairwise(words):
        if word in _TAKES_NO_SCRIPT:
            break
        if before == "-m":
            return [f"{word.replace('.', '/')}.py"]
        if not word.startswith("-"):
            return [word]
    return []


def _commands_in(line: str) -> list[list[str]]:
    commands = simple_commands(line)
    if commands is None:  # It has a loop or the like, so any word may start a command.
        return [re.findall(r"[\w./-]+", line)]
    return [command.words for command in commands if command.words]


def among(names: Iterable[str], command: str) -> list[str]:
    """Those of the files that judge for this command. One that only reads text has none."""
    if all(words[0] in TEXT_PROGRAMS for words in _commands_in(command)):
        return []
    globs = [*TESTS, *SETTINGS, *scripts_of(command)]
    return [name for name in names if matches(name, globs)]


def trials(
    command: str, old: Collection[str], new: Collection[str], had_tests: bool
) -> list[list[str]]:
    """The sets of files to put back. The check must pass with one of them, if there are any.

    `old` files were changed or deleted by the run, and `new` ones were made by it.
    """
    scripts = scripts_of(command)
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
