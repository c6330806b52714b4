"""A model's weights in memory. They take gigabytes, so all who need the same ones share them."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from harness.models import weights
from harness.models.machine import available_memory, used_memory
from harness.sandbox.environment import while_starting

CACHE_SHARE = 1 / 3  # of the memory that is still free once the model is loaded
QUIET = {"RUST_LOG": "off"}  # or the engine logs to stdout, where the answer goes

_one_at_a_time = threading.Lock()  # The engine refuses overlapping calls.
_running: WeakValueDictionary[Path, "Engine"] = WeakValueDictionary()


class Engine:
    """Its memory is freed when its last user lets go of it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._start()

    @classmethod
    def shared(cls, folder: Path) -> "Engine":
        """The engine for these weights, which is started only if none is running."""
        with _one_at_a_time:
            engine = _running.get(folder.resolve()) or cls(folder)
            _running[folder.resolve()] = engine
            return engine

    @staticmethod
    def is_running(folder: Path) -> bool:
        return folder.resolve() in _running

    @contextmanager
    def turn(self, check: Callable[[], None]) -> Iterator[Any]:
        """Wait for the other requests, and give mistral.rs's runner. `check` may call it off."""
        with _one_at_a_time:
            check()
            # On a CPU the engine keeps the cache of every request, and only a restart frees them.
            if self._runner is None or used_memory() > self._restart_above:
                self._start()
            yield self._runner

    def _start(self) -> None:
        self._runner: Any = None  # Free the old one first.
        with while_starting(QUIET):
            import mistralrs

            folder = str(self._folder)
            shards = sorted(file.name for file in self._folder.glob("*.uqff"))
            if shards:
                model = mistralrs.Which.Plain(model_id=folder, from_uqff=shards)
            elif weights.is_light(self._folder):  # On a CPU, full precision is fastest.
                model = mistralrs.Which.Plain(model_id=folder, dtype=mistralrs.ModelDType.F32)
            else:
                model = mistralrs.Which.Plain(model_id=folder)
            self._runner = mistralrs.Runner(which=model, token_source="none")
        self._restart_above: float = used_memory() + available_memory() * CACHE_SHARE
