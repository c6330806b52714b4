"""Errors about files that say what would work. A model that is told only "no" tends to give up."""

import difflib
from pathlib import PurePosixPath

MAX_NAMES_LISTED = 10


def missing_file(name: str, files: list[str], can_write: bool) -> str:
    """Name the files that are close to a missing one: in another folder, or spelt differently."""
    base_name = PurePosixPath(name).name.lower()
    close = [file for file in files if PurePosixPath(file).name.lower() == base_name]
    close = close or difflib.get_close_matches(name, files, cutoff=0.85)
    sentences = [f"{name} does not exist."]
    if close:
        sentences.append(f"Did you mean {' or '.join(close[:3])}?")
    if can_write:
        sentences.append("If it is a file that you are to make, write_file creates it.")
    return " ".join(sentences)


def not_a_file(name: str, files_inside: list[str]) -> str:
    if not files_inside:
        return f"{name} is not a file"
    listed = ", ".join(files_inside[:MAX_NAMES_LISTED])
    if len(files_inside) > MAX_NAMES_LISTED:
        listed += " and more"
    return f"{name} is not a file. It is a folder that holds: {listed}"
