"""Each item works in its own copy of the workspace. Afterwards only what it changed is kept.

A copy is not thrown away. What the item changed is put right, and the next item gets it. So a
batch makes only as many whole copies as it has items running at once.
"""

import json
import os
import uuid
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from harness.files import tree
from harness.files.version import Version
from harness.files.writing import write_atomically
from harness.runs.plan import Plan
from harness.runs.project import GUEST_FOLDER

CHANGES = "changes.json"  # in an item's folder, beside the changed files themselves
CHANGED = "changed"
LEFT_OUT = "left_out.json"  # the repositories and environments whose changes were not kept
NOT_KEPT = {".git", *tree.REBUILT}


def freeze(plan: Plan, base: Path) -> None:
    """Copy the workspace once, so that all items start alike, whatever the user does meanwhile."""
    if base.exists():
        return
    workspace, project = plan.workspace, plan.project
    workspace.root.mkdir(parents=True, exist_ok=True)  # Each copy is mounted in its place.
    records = {str(path) for path in (project.logs, project.report("any").parent)}

    def is_copied(name: str, entry: tree.Entry) -> bool:
        is_record = entry.path in records or entry.name == GUEST_FOLDER
        return not is_record and not workspace.hides(name)

    unfinished = base.with_name(f"{base.name}.unfinished")
    tree.remove(unfinished)
    tree.copy(workspace.root, unfinished, is_copied, plan.sandbox.mounts)
    unfinished.rename(base)


class Copies:
    """The copies of one frozen workspace. Each lies in a folder named after its item."""

    def __init__(self, base: Path, name: str) -> None:
        self._base = base
        self._name = name  # The root keeps its own, which paths such as `workspace/x` rely on.
        self._in_base = tree.scan(base)
        self._as_copied: dict[Path, tree.Stamps] = {}  # each lent copy, while it was like the base
        self._spare: SimpleQueue[Path] = SimpleQueue()

    def lend(self, item_folder: Path) -> Path:
        """The item's workspace, as its last attempt left it."""
        home = self._base.parent / item_folder.name
        root = home / self._name
        if (home / "ready").exists():  # The batch was killed while the item was running.
            return root
        tree.remove(home)
        try:
            self._spare.get_nowait().rename(home)
        except Empty:
            tree.copy(self._base, root)
        self._as_copied[root] = tree.scan(root)
        tree.mirror(changes_of(item_folder), item_folder / CHANGED, root)
        (home / "ready").touch()
        return root

    def take_back(self, root: Path, item_folder: Path, is_over: bool, is_quiet: bool) -> None:
        """Keep the item's changes. Only a copy in which nothing can still be at work is reused."""
        now = tree.scan(root)
        changes, differing = {}, []
        touched = now.keys() | self._in_base.keys()
        if root in self._as_copied:
            touched = tree.touched(self._as_copied.pop(root), now)
        for name in sorted(touched):
            before = Version.at(self._base / name) if name in self._in_base else None
            if name in now and _is_alike(before, Version.at(root / name)):
                continue
            differing.append(name)
            if not (is_over and _is_by_product(name, now)):
                changes[name] = {"before": before and before.fingerprint, "exists": name in now}
        tree.remove(item_folder / CHANGED)
        tree.mirror(changes, root, item_folder / CHANGED)
        if changes or (item_folder / CHANGES).exists():
            write_atomically(item_folder / CHANGES, json.dumps(changes, indent=1).encode())
        if left_out := _tool_folders_among(differing, now):
            write_atomically(item_folder / LEFT_OUT, json.dumps(left_out).encode())

        (root.parent / "ready").unlink()
        spare = root.parent.rename(root.parent.with_name(f"spare-{uuid.uuid4().hex}"))
        with suppress(OSError):
            if is_quiet and os.listdir(spare) == [self._name]:
                tree.mirror(differing, self._base, spare / self._name)
                self._spare.put(spare)
                return
        with suppress(OSError):
            tree.remove(spare)


def changes_of(item_folder: Path) -> dict[str, dict[str, Any]]:
    """For each name, the fingerprint of what was there `before`, and whether it `exists` now."""
    file = item_folder / CHANGES
    return json.loads(file.read_text()) if file.exists() else {}


def left_out_of(item_folder: Path) -> list[str]:
    file = item_folder / LEFT_OUT
    return json.loads(file.read_text()) if file.exists() else []


def _is_alike(one: Version | None, other: Version | None) -> bool:
    return bool(one and other and one.without_inode == other.without_inode)


def _is_by_product(name: str, stamps: tree.Stamps) -> bool:
    """Is it in `.git`, an environment or a cache?"""
    parts = name.split("/")
    folders = ["/".join(parts[:length]) for length in range(1, len(parts) + 1)]
    is_cache = any(f"{folder}/{tree.CACHE_TAG}" in stamps for folder in folders)
    return is_cache or not NOT_KEPT.isdisjoint(parts)


def _tool_folders_among(names: list[str], stamps: tree.Stamps) -> list[str]:
    """Each `.git`, `.venv` or `node_modules` in which more changed than mere use would change."""
    folders = set()
    for name in names:
        parts = name.split("/")
        if "__pycache__" in parts or (name in stamps and stamps[name].is_folder):
            continue
        for length, part in enumerate(parts, 1):
            if part in NOT_KEPT:
                folders.add("/".join(parts[:length]))
                break
    return sorted(folders)
