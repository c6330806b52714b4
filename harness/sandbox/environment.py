"""The process's environment: where the user's own folder is, and switches for libraries."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

_lock = threading.RLock()


def own_folder() -> Path:
    """The folder of the user's own config, keys and record of trust. It need not exist."""
    base = os.environ.get("XDG_CONFIG_HOME", "")
    if not os.path.isabs(base):  # A relative one would lie in whatever folder is the current one.
        base = Path.home().joinpath(".config").as_posix()
    return Path(base, "agent-harness").resolve()


@contextmanager
def while_starting(switches: Mapping[str, str]) -> Iterator[None]:
    """Set switches that a library reads as it starts, and then leave the environment as it was.

    This is for constants alone. The process may serve several projects, so no project's setting
    may ever pass through here.
    """
    with _lock:
        before = {name: os.environ.get(name) for name in switches}
        os.environ.update(switches)
        try:
            yield
        finally:
            for name, value in before.items():
                if value is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = value
