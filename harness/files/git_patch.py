"""A run's changes as a patch that `git apply` takes. Git itself is never run."""

import base64
import hashlib
import io
import os
import stat
import string
import zlib
from pathlib import Path
from typing import NamedTuple

from harness.events import Event, latest_header
from harness.files import git
from harness.files.diffs import hunks
from harness.files.record import histories
from harness.files.secrets import Secrets
from harness.files.store import Store
from harness.files.version import Version, content_at
from harness.workspace import Workspace

MAX_BYTES = 50_000_000
LENGTHS = string.ascii_uppercase + string.ascii_lowercase  # of the rows of a binary patch
# In this encoding each byte is one character, so the patch is exact whatever a file's own is.
BYTES = "latin-1"


class Blob(NamedTuple):
    mode: str  # as git writes it
    data: bytes


def patch_of(
    store: Store, events: list[Event], secrets: Secrets, with_binary: bool = True
) -> tuple[bytes, dict[Path, str]]:
    """Return the patch, from the workspace's root, and why each file that it lacks is left out."""
    workspace = Workspace.from_journal(latest_header(events)["workspace"])
    files = histories(store, events, "file_change")
    places = {history.last.fingerprint: path for path, history in files.items() if history.last}

    def blob(version: Version | None, path: Path) -> Blob | None:
        """The version's bytes are in the store, in its own file, or where that was moved."""
        if version is None:
            return None
        found: bytes | Path | None = None
        for place in (path, places.get(version.fingerprint, path)):
            now = Version.at(place, like=version.fingerprint)
            if now and now.fingerprint == version.fingerprint:
                found = place
        if found is None and store.holds(version.fingerprint):
            found = store.source(version.fingerprint)
        if found is None:
            raise OSError(0, "it was edited after the run changed it, or its copy is missing")
        if isinstance(found, Path) and found.lstat().st_size > MAX_BYTES:
            raise OSError(0, "it is too large")
        return Blob(
            _git_mode(version.mode), content_at(found) if isinstance(found, Path) else found
        )

    parts, left_out = [], {}
    top = git.top_of(workspace.root) or workspace.root  # Git reads paths from there.
    for path, history in sorted(files.items()):
        if git.folder_of(path) or history.first == history.last:
            continue
        try:
            if not path.is_relative_to(workspace.root):
                raise OSError(0, "it lies outside the workspace")
            name = path.relative_to(workspace.root).as_posix()
            old, new = blob(history.first, path), blob(history.last, path)
            part = _file_patch(path.relative_to(top).as_posix(), old, new, with_binary).encode(
                BYTES
            )
            if workspace.hides(name) or secrets.is_in(part.decode(errors="replace")):
                raise OSError(0, "its patch could show a key")
            parts.append(part)
        except OSError as error:
            left_out[path] = str(error.strerror)
    return b"".join(parts), left_out


def _git_mode(mode: int) -> str:
    if stat.S_ISLNK(mode):
        return "120000"
    return "100755" if mode & stat.S_IXUSR else "100644"


def _file_patch(name: str, old: Blob | None, new: Blob | None, with_binary: bool) -> str:
    if old == new:
        return ""
    if old and new and old.mode[:2] != new.mode[:2]:  # A file became a link, or a link a file.
        return _file_patch(name, old, None, with_binary) + _file_patch(name, None, new, with_binary)
    a, b = _quoted(f"a/{name}"), _quoted(f"b/{name}")
    head = f"diff --git {a} {b}\n"
    if new and not old:
        head, a = f"{head}new file mode {new.mode}\n", "/dev/null"
    elif old and not new:
        head, b = f"{head}deleted file mode {old.mode}\n", "/dev/null"
    elif old and new and old.mode != new.mode:
        head += f"old mode {old.mode}\nnew mode {new.mode}\n"

    before, after = old.data if old else b"", new.data if new else b""
    if before == after:
        return head
    if b"\0" not in before + after:
        lines = []
        for line in hunks(_lines(before), _lines(after)):
            lines.append(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n")
        return f"{head}--- {a}\n+++ {b}\n{''.join(lines)}"
    if not with_binary:
        return f"{head}Binary files {a} and {b} differ\n"
    index = f"index {_object_name(old)}..{_object_name(new)}\n"
    return f"{head}{index}GIT binary patch\n{_literal(after)}{_literal(before)}"


def _lines(data: bytes) -> list[str]:
    return [line.decode(BYTES) for line in io.BytesIO(data)]


def _quoted(name: str) -> str:
    if name.isprintable() and not set(name) & set(' "\\'):
        return name.encode().decode(BYTES)
    characters = []
    for byte in os.fsencode(name):
        is_plain = 32 <= byte < 127 and byte not in b'"\\'
        characters.append(chr(byte) if is_plain else f"\\{byte:03o}")
    return f'"{"".join(characters)}"'


def _object_name(blob: Blob | None) -> str:
    if blob is None:
        return "0" * 40
    return hashlib.sha1(b"blob %d\0%b" % (len(blob.data), blob.data)).hexdigest()


def _literal(data: bytes) -> str:
    packed = zlib.compress(data)
    rows = []
    for start in range(0, len(packed), len(LENGTHS)):
        piece = packed[start : start + len(LENGTHS)]
        rows.append(f"{LENGTHS[len(piece) - 1]}{base64.b85encode(piece, pad=True).decode()}\n")
    return f"literal {len(data)}\n{''.join(rows)}\n"
