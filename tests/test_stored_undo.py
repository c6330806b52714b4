"""Runs and batches that commit 4759919 stored are undone rightly. See stored/README.md."""

import os

import pytest
from conftest import ROOT

STORED = ROOT / "tests/stored/release-4759919"
LONG_AGO = (1_700_000_000, 1_700_000_000)
AT_FIRST = {
    ".gitignore": b"data/\n",
    "data/stock.csv": b"tins,3\n",
    "menu.md": b"tea: 3\r\n",
    "notes/old.md": b"old\n",
}
APPLIED = {
    ".gitignore": b"data/\n",
    "data/stock.csv": b"tins,3\n",
    "menu.md": b"tea: 5\n",
    "out/b.txt": b"b\n",
}


def restore(project, name):
    """Git keeps neither times nor most of a mode, so the files get those that they had."""
    for file in (STORED / name).rglob("*"):
        if file.is_file():
            data = file.read_bytes().replace(b"/project", bytes(project.root))
            data = data.replace(b"http://server.invalid/v1", project.server.url.encode())
            path = project.write(str(file.relative_to(STORED / name)).replace("dot-", "."), data)
            path.chmod(0o644)
            path.parent.chmod(0o755)
            os.utime(path, LONG_AGO)


def files_in(project):
    files = (file for file in project.workspace.rglob("*") if file.is_file())
    return {str(file.relative_to(project.workspace)): file.read_bytes() for file in files}


@pytest.mark.parametrize("name", ["finished", "killed-command", "batch-applied"])
def test_all_goes_back(project, name):
    restore(project, name)
    ran = project.cli("undo", "--yes")
    assert ran.code == 0 and files_in(project) == AT_FIRST, ran.out
    assert sorted(os.listdir(project.workspace)) == [".gitignore", "data", "menu.md", "notes"]


def test_a_killed_run_goes_on_and_then_goes_back(project, server):
    restore(project, "killed-command")
    server.play("Done.")
    assert project.cli("resume", "--yes").code == 0 and "-tea: 3" in project.report()
    assert project.cli("undo", "--yes").code == 0 and files_in(project) == AT_FIRST


def test_a_moved_folder_that_was_not_saved_stays_where_it_is(project):
    restore(project, "moved-ignored")
    ran = project.cli("undo", "--yes")
    assert ran.code == 1 and "data/stock.csv: the release" in ran.out
    assert files_in(project)["datasets/stock.csv"] == b"tins,3\n"
    assert files_in(project)["menu.md"] == AT_FIRST["menu.md"]


def test_a_moved_file_that_was_too_large_to_save_is_moved_back(project):
    restore(project, "moved-large")
    moved = project.write("workspace/moved.bin", bytes(21_000_000))
    moved.chmod(0o644)
    os.utime(moved, LONG_AGO)
    assert project.cli("undo", "--yes").code == 0
    assert files_in(project) == {"film.bin": bytes(21_000_000)}


def test_another_runs_file_stays(project):
    restore(project, "two-at-once")
    first, second = sorted((project.root / "logs").iterdir())
    os.utime(second / "journal.jsonl")
    ran = project.cli("undo", first.name, "--yes")
    assert ran.code == 1 and second.name in ran.out and files_in(project) == {"theirs": b"x\n"}


def test_a_batch_is_applied_later_and_undone(project):
    restore(project, "batch-not-applied")
    assert project.cli("resume", "--apply").code == 0 and files_in(project) == APPLIED
    assert project.cli("undo", "--yes").code == 0 and files_in(project) == AT_FIRST


def test_an_undone_batch_is_not_applied_again(project):
    restore(project, "batch-applied")
    project.cli("undo", "--yes")
    assert project.cli("resume", "--yes").code == 0 and files_in(project) == AT_FIRST
