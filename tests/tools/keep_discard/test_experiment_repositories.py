"""A checkout is like the workspace, whatever kind of repository that is."""

import pytest
from conftest import KEY
from experiment_lab import lab_fixture, shell, write  # noqa: F401


def test_a_sparse_checkout_loses_no_file_outside_its_cone(lab):
    lab.file("inside/a.txt", "a\n")
    lab.file("outside/b.txt", "b\n")
    lab.make_repository()
    lab.git("sparse-checkout", "set", "--cone", "--sparse-index", "inside")
    lab.run(5, flags=["--apply"])
    assert lab.on_branch("diff", "--name-only", "HEAD", "@") == "value.txt\n"
    assert lab.read("value.txt") == "5\n" and not (lab.workspace / "outside").exists()
    assert lab.git("status", "--short") == " M value.txt\n?? results.tsv\n"


def with_a_submodule(lab):
    library = lab.project.write("library/offset.txt", "100\n").parent
    for command in ("init", "add -A", "commit -m first"):
        lab.git("-C", str(library), *command.split())
    lab.file("measure.sh", "echo $(($(cat vendor/offset.txt || echo x y) + $(cat value.txt)))")
    lab.make_repository()
    lab.git("-c", "protocol.file.allow=always", "submodule", "add", str(library), "vendor")
    lab.git("commit", "-m", "add the library")


def test_a_submodule_is_in_each_checkout_and_stays_as_it_is(lab):
    with_a_submodule(lab)
    ran = lab.run(shell("echo 0 > vendor/offset.txt; echo 11 > value.txt"), 5)
    assert lab.verdicts() == ["no_gain", "kept"] and "baseline 110, best 105" in ran.out
    assert lab.on_branch("diff", "--name-only", "HEAD", "@") == "value.txt\n"
    assert lab.git("status", "--short") == "?? results.tsv\n"


def test_a_candidate_that_rewrites_a_submodule_while_it_runs_is_caught(lab):
    with_a_submodule(lab)
    lab.file("measure.sh", "sh value.txt && cat vendor/offset.txt")
    lab.file("value.txt", "true")
    lab.run("echo 0 > vendor/offset.txt")
    assert lab.verdicts() == ["out_of_scope"] and lab.read("vendor/offset.txt") == "100\n"


def test_an_editable_file_in_a_submodule_is_refused(lab):
    with_a_submodule(lab)
    lab.eara(source_files=["vendor/offset.txt"])
    ran = lab.run(5)
    assert ran.code == 2 and "make that repository the workspace" in ran.err


def test_a_subfolder_obeys_the_ignore_rules_of_its_repository(lab):
    lab.project.write(".gitignore", "build/\n.env\n")
    lab.file("build/old", "")
    lab.file(
        "measure.sh",
        "mkdir -p build; touch build/$(cksum < value.txt | tr '0-9 ' a-k); cat value.txt",
    )
    for command in ("init", "add -A", "commit -m first"):
        lab.git("-C", "..", *command.split())
    lab.run([shell("mkdir build; touch build/new"), write(5)])
    assert lab.verdicts() == ["kept"] and "build" not in lab.on_branch("ls-tree", "@")


def test_a_workspace_that_its_repository_ignores_still_works(lab):
    lab.project.write(".gitignore", "workspace/\n.env\n")
    lab.git("-C", "..", "init")
    lab.run(5)
    assert lab.verdicts() == ["kept"]


@pytest.mark.parametrize("editable", ["value.txt", "*.txt"])
def test_an_untracked_note_with_a_key_enters_no_commit(lab, editable):
    lab.eara(source_files=[editable])
    lab.make_repository()
    lab.file("note.txt", f"my key is {KEY}\n")
    assert lab.run(flags=["--baseline-only"]).code == 0
    assert "experiments/" in lab.git("branch")
    assert KEY not in lab.git("log", "--all", "--patch") and not lab.git("fsck", "--unreachable")


def test_untracked_files_are_in_each_checkout_and_no_candidate_may_change_them(lab):
    lab.file("value.txt", "true")
    lab.make_repository()
    lab.file("measure.sh", "sh value.txt && cat local/offset")
    lab.file("local/offset", "100\n")
    ran = lab.run("echo 0 > local/offset")
    assert lab.verdicts() == ["out_of_scope"] and "baseline 100" in ran.out
    assert "local" not in lab.on_branch("ls-tree", "@")
