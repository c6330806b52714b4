"""Fixed switches for libraries that read the environment as they start, and take no arguments."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

_lock = threading.RLock()


@contextmanager
def while_starting(switches: Mapping[str, str]) -> Iterator[None]:
    """Set the switches for the length of the block, and leave the environment as it was.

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
