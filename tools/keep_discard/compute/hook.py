"""Shift every fixed seed of a Python process, and note whether it ran to its end.

This does not run in the harness. hook.sh makes it the `sitecustomize.py` of a gate or a metric, so
it uses only the standard library of Python 3.7. A seed is shifted where a library receives it, so
no file changes, and it does not matter whether the seed came from code, a flag or a config.
"""

from __future__ import annotations

import atexit
import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

TYPE_CHECKING = False  # Importing `typing` would slow each start.
if TYPE_CHECKING:
    from typing import Any

SHIFT = int(os.environ.get("HARNESS_SEED_SHIFT", 0))
# scikit-learn, SciPy and pandas hand their `random_state` to NumPy.
SEEDERS = {
    "random": "seed",
    "numpy.random": "seed default_rng RandomState SeedSequence PCG64 MT19937 Philox SFC64",
    "torch": "manual_seed",
}


def shifted(seed: Any) -> Any:
    if isinstance(seed, (list, tuple)):
        return [shifted(part) for part in seed]
    if isinstance(seed, str):
        return f"{seed}{SHIFT}"
    is_whole_number = hasattr(seed, "denominator")  # NumPy's are too.
    return (int(seed) + SHIFT) % 2**32 if is_whole_number else seed  # Two shifts never cancel.


def shifting(function: Any, position: int = 0) -> Any:
    """Wrap a function that takes a seed at this position, or by its name."""

    def with_shifted_seed(*values: Any, **named: Any) -> Any:
        given = [shifted(value) if at == position else value for at, value in enumerate(values)]
        for name in named.keys() & {"seed", "a", "entropy"}:
            named[name] = shifted(named[name])
        return function(*given, **named)

    return with_shifted_seed


def shifting_class(original: Any) -> Any:
    """NumPy's classes cannot be changed. A subclass takes the place, for `isinstance` too."""

    class StandsIn(type):
        def __instancecheck__(cls, thing: Any) -> bool:
            return type.__instancecheck__(original if cls is subclass else cls, thing)

    members = {"__init__": shifting(original.__init__, 1), "__module__": "numpy.random"}
    subclass = StandsIn(original.__name__, (original,), members)
    return subclass


def shift_seeds_of(module: Any) -> None:
    if module.__name__ == "random":
        module.Random.seed = shifting(module.Random.seed, 1)
    for name in vars(module).keys() & SEEDERS[module.__name__].split():
        seeder = getattr(module, name)
        wrap = shifting_class if isinstance(seeder, type) else shifting
        setattr(module, name, wrap(seeder))


class Watcher:
    """An import finder. It sees the seeding libraries arrive, and the script that imports."""

    script: Any = None  # its outermost frame

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        frame = sys._getframe()
        while frame.f_back:
            frame = frame.f_back
        if frame.f_globals.get("__name__") in ("__main__", "runpy"):
            self.script = frame
        spec: Any = PathFinder.find_spec(name, path) if SHIFT and name in SEEDERS else None
        if not spec or not spec.origin:
            return None
        load = spec.loader.exec_module

        def load_and_shift(module: Any) -> None:
            load(module)
            shift_seeds_of(module)

        spec.loader.exec_module = load_and_shift
        return spec

    def note_the_end(self) -> None:
        """`os._exit` skips this. After `sys.exit`, the script's last instruction is no return."""
        from opcode import opname

        note("exited")
        if not self.script or "RETURN" in opname[self.script.f_code.co_code[self.script.f_lasti]]:
            note("finished")


def note(sign: str) -> None:
    """Only a process that the command itself started counts, and none that this one starts."""
    if os.environ.setdefault("HARNESS_PYTHON", str(os.getpid())) == str(os.getpid()):
        with open(os.path.join(os.path.dirname(__file__), "signs"), "a") as signs:
            signs.write(f"{sign} ")


if __name__ == "sitecustomize":
    note("started")
    watcher = Watcher()
    atexit.register(watcher.note_the_end)
    sys.meta_path.insert(0, watcher)
    if SHIFT and "random" in sys.modules:
        shift_seeds_of(sys.modules["random"])
    # This file took the place of any other `sitecustomize`, so run that one now.
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    shadowed = PathFinder.find_spec("sitecustomize")
    if shadowed and shadowed.loader:
        shadowed.loader.exec_module(module_from_spec(shadowed))
