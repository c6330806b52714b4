"""What a model is told about files: what would work, and what a write has really done.

A model that is told only "no" tends to give up, and one that is told only "edited" moves on.
"""

import ast
import difflib
import os
import warnings
from pathlib import PurePosixPath

from harness.files.diffs import hunks
from harness.text import clip

MAX_NAMES_LISTED = 10
MAX_CHANGE_CHARS = 600
MAX_PARSED_CHARS = 1_000_000


def effect_of(name: str, old: str, new: str) -> str:
    """The lines that change, and a warning if Python that parsed no longer does."""
    lines = hunks(old.splitlines(), new.splitlines()) if old else []
    changed = [line for line in lines if line.startswith(("+", "-"))]
    effect = "\n" + clip("\n".join(changed), MAX_CHANGE_CHARS) if changed else ""
    if name.endswith(".py") and (error := _syntax_error(new)) and not _syntax_error(old):
        effect += f"\nThe file no longer parses: {error}. Mend that first."
    return effect


def _syntax_error(source: str) -> str | None:
    if len(source) > MAX_PARSED_CHARS:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(source.removeprefix("\ufeff"))
    except SyntaxError as error:
        return f"{error.msg}, at line {error.lineno}"
    except (ValueError, RecursionError, MemoryError):  # The parser gave up, which shows nothing.
        pass
    return None


def missing_file(name: str, files: list[str], can_write: bool) -> str:
    """Name the files that are close to a missing one: in another folder, or spelt differently."""
    close = _close_names(name, files)
    sentences = [f"{name} does not exist."]
    if close:
        sentences.append(f"Did you mean {' or '.join(close[:3])}?")
    if can_write:
        sentences.append("If it is a file that you are to make, write_file creates it.")
    return " ".join(sentences)


def _close_names(name: str, files: list[str]) -> list[str]:
    folders = {file.rpartition("/")[0] for file in files} - {""}
    for folder in list(folders):
        folders.update(str(parent) for parent in PurePosixPath(folder).parents[:-1])
    known = [*dict.fromkeys(files), *sorted(folders)]
    base_name = name.rpartition("/")[2].lower()
    elsewhere = [other for other in known if other.rpartition("/")[2].lower() == base_name]
    if elsewhere:
        return difflib.get_close_matches(name, elsewhere, cutoff=0)
    slips = [other for other in known if _is_a_slip(name.lower(), other.lower())]
    return slips or difflib.get_close_matches(name, known, cutoff=0.85)


def _is_a_slip(name: str, other: str) -> bool:
    """Do they differ only by the order of their letters, or by their endings?"""
    if len(name) == len(other) and sorted(name) == sorted(other):
        return True
    return os.path.splitext(name)[0] == os.path.splitext(other)[0]


def not_a_file(name: str, files_inside: list[str]) -> str:
    if not files_inside:
        return f"{name} is not a file"
    listed = ", ".join(files_inside[:MAX_NAMES_LISTED])
    if len(files_inside) > MAX_NAMES_LISTED:
        listed += " and more"
    return f"{name} is not a file. It is a folder that holds: {listed}"
