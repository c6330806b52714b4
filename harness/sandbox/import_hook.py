"""Make a Python import from a copy whatever it would import from the original.

This does not run in the harness. redirect.py copies it to a `sitecustomize.py`, which a command's
Python runs as it starts. So it uses only the standard library of Python 3.7.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from types import ModuleType


class Redirect:
    """An import finder that asks the others, and moves what they find into the copy."""

    def __init__(self, original: str, copy: str) -> None:
        self.original = os.path.join(original, "")
        self.copy = os.path.join(copy, "")

    def moved(self, path: str) -> str:
        """Return the same path in the copy. What is installed in the original stays there."""
        real = os.path.join(os.path.realpath(path), "")
        is_installed = "/site-packages/" in real or real.startswith(f"{sys.base_prefix}/")
        if is_installed or real.startswith(self.copy) or not real.startswith(self.original):
            return path
        return os.path.normpath(self.copy + real[len(self.original) :])

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if not hasattr(finder, "find_spec"):
                return None
            spec = finder.find_spec(name, path, target)
            if spec:
                return self._moved_spec(spec)
        return None

    def _moved_spec(self, spec: ModuleSpec) -> ModuleSpec | None:
        if not spec.has_location or not spec.origin:
            return spec
        if self.moved(spec.origin) == spec.origin:
            return spec
        if not os.path.exists(self.moved(spec.origin)):
            raise ModuleNotFoundError(f"No module named {spec.name!r}", name=spec.name)
        return spec_from_file_location(spec.name, self.moved(spec.origin))


def install() -> None:
    """Cover both kinds of editable install: an entry in `sys.path`, and a finder of its own."""
    own_folder = os.path.dirname(__file__)
    redirect = Redirect(**json.loads(os.environ["HARNESS_COPY"]))
    sys.path[:] = [redirect.moved(entry) for entry in sys.path if entry != own_folder]
    sys.meta_path.insert(0, redirect)

    # This file took the place of any other `sitecustomize`, so run that one now.
    shadowed = PathFinder.find_spec("sitecustomize")
    if shadowed and shadowed.loader:
        shadowed.loader.exec_module(module_from_spec(shadowed))


if __name__ == "sitecustomize":
    install()
