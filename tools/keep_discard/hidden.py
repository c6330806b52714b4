"""Keep the contents of hidden files out of all that a model is told about a command.

The candidate's code runs inside the command, and could print a hidden file in any encoding. So
nothing is passed on from a command that read one. From other output, the hidden files' names and
lines are struck out, in case they were reached by another way. Access times tell what was read.
"""

import os
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from harness.workspace import Workspace

from .settings import Settings, covers, lies_in

STRUCK_OUT = "[hidden]"
MIN_LINE_CHARS = 6  # Shorter lines, such as "}", give nothing away.
MAX_FILE_BYTES = 5_000_000
# This file is hidden only because it holds the holdout's command. Its name is no secret.
SETTINGS_FILE = "eara.yaml"


class HiddenFiles:
    """The hidden files of one checkout, those in its linked data included."""

    def __init__(self, settings: Settings, folder: Path) -> None:
        self._folder = folder
        self.names = hidden_names(settings, folder)
        self._watched = [folder / name for name in self.names]
        self._may_miss_reads = _may_miss_reads(settings, self.names)

    def watch(self) -> None:
        """Call this before each command."""
        mark_unread(self._watched)

    def may_have_been_read(self) -> bool:
        if not self._watched:
            return False
        if self._may_miss_reads or not are_recorded(self._folder.parent):
            return self.names != [SETTINGS_FILE]  # Assume the worst of any file with data in it.
        return any(was_read(file) for file in self._watched)

    def strike_out(self, text: str) -> str:
        if text:
            for secret in self._secrets:
                text = text.replace(secret, STRUCK_OUT)
        return text

    @cached_property
    def _secrets(self) -> list[str]:
        """List the names and the lines, the longest first, so that no part of one is left."""
        secrets = set(self.names) - {SETTINGS_FILE}
        for name in self.names:
            file = self._folder / name
            if file.is_file():
                with file.open(encoding="utf-8", errors="replace") as stream:
                    secrets.update(line.strip() for line in stream.readlines(MAX_FILE_BYTES))
        long_enough = [secret for secret in secrets if len(secret) >= MIN_LINE_CHARS]
        return sorted(long_enough, key=len, reverse=True)


def _may_miss_reads(settings: Settings, names: list[str]) -> bool:
    """A launcher may start the command on another machine, which has its own idea of access times.

    Linked data is worse: other workers reset its times, and a remote one reads its own copy.
    """
    is_linked = any(lies_in(name, settings.links) for name in names)
    return bool(settings.parallel.launcher) or (is_linked and not settings.parallel.is_plain)


def hidden_names(settings: Settings, folder: Path) -> list[str]:
    if not settings.hidden:
        return []
    names = []
    for top in (folder, *(folder / link for link in settings.links)):
        for file in Workspace(top).walk():
            name = str(file.relative_to(folder))
            if covers(settings.hidden, name):
                names.append(name)
    return names


def mark_unread(files: Iterable[Path]) -> None:
    """Set each access time to zero. Even a `relatime` disk then records the next read."""
    for file in files:
        with suppress(OSError):  # A file that cannot be marked counts as read.
            os.utime(file, ns=(0, file.stat().st_mtime_ns))


def was_read(file: Path) -> bool:
    """Was the file read since `mark_unread`? A file that has gone counts as read."""
    try:
        return file.stat().st_atime_ns != 0
    except OSError:
        return True


@cache
def are_recorded(folder: Path) -> bool:
    """Does the disk that holds this folder record reads? One mounted with `noatime` does not."""
    with tempfile.NamedTemporaryFile(dir=folder) as stream:
        file = Path(stream.name)
        file.write_text("text")
        mark_unread([file])
        is_marked = not was_read(file)
        file.read_text()
        return is_marked and was_read(file)
