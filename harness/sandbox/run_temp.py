"""A run's private temporary folder. It holds the /tmp that the run's confined commands share."""

import hashlib
import os
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from harness.files import folder_locks, tree
from harness.files.writing import write_atomically

PARENT = Path("/tmp")  # This is not $TMPDIR, which the commands of another run might see.
PREFIX = "agent-harness-run-"


class RunTemp:
    """The folder is made when it is first needed, and only its owner can enter it."""

    def __init__(self, run_id: str) -> None:
        self._prefix = f"{PREFIX}{run_id}-"
        self._folder = PARENT
        self._share: int | None = None
        self._lock = threading.Lock()

    def subfolder(self, name: str) -> Path:
        with self._lock:
            while self._share is None:  # Another run may sweep it before we have a share.
                self._folder = Path(tempfile.mkdtemp(prefix=self._prefix, dir=PARENT.resolve()))
                self._share = folder_locks.share(self._folder)
            path = self._folder / name
            path.mkdir(exist_ok=True)
            return path

    def file_with(self, content: bytes, mode: int = 0o600) -> Path:
        """Return a file with this content and mode. Asking again gives the very same file."""
        path = self.subfolder("files") / f"{hashlib.sha256(content).hexdigest()}-{mode:o}"
        with self._lock:
            if not path.exists():
                write_atomically(path, content)
                path.chmod(mode)
        return path

    def remove(self) -> None:
        """Remove this run's folder, and those that killed runs of the same user left behind."""
        with self._lock:
            if self._share is not None:
                os.close(self._share)
                self._share = None
        for folder in PARENT.glob(f"{PREFIX}*"):
            with folder_locks.unused(folder) as is_unused, suppress(OSError):
                if is_unused and folder.lstat().st_uid == os.geteuid():
                    tree.remove(folder)
