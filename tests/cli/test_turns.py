"""`diff`, and `undo --last`."""

import os
import random
import shutil
import subprocess

import pytest
from conftest import KEY
from scripted import call


def shell(command):
    return call("run_shell", command=command)


def turn(project, *calls):
    project.server.play(*calls, "Done.")
    assert project.cli("say", "Go on", "--yes").code == 0


def files_in(folder):
    found = {}
    for path in folder.rglob("*"):
        if path.is_symlink():
            found[path.relative_to(folder)] = os.readlink(path)
        elif path.is_file():
            found[path.relative_to(folder)] = (path.read_bytes(), os.access(path, os.X_OK))
    return found


def patch_of(project):
    """As a pipe gets it: bytes."""
    child = project.spawn("diff")
    return child.stdout.buffer.read(), child.stderr.read(), child.wait()


def test_git_applies_the_diff_and_gets_the_same_files(project, tmp_path):
    before = {
        "plain": b"".join(b"line %d\n" % number for number in range(40)),
        "no newline": b"a\nb",
        "windows": b"a\r\nb\r\n",
        "latin": b"caf\xe9\x0c\x85\rx\n",
        "binary": b"\0" + random.Random(1).randbytes(300),
        **dict.fromkeys(["gone", "moved", "script", "to link", "to folder", "same"], b"text\n"),
        "empty": b"",
    }
    for name, data in before.items():
        project.write(f"workspace/{name}", data)
    copy = shutil.copytree(project.workspace, tmp_path / "copy")
    script = r"""
        sed -i 's/^line [23]0/other/' plain; printf c >> 'no newline'; sed -i s/b/c/ windows
        echo y >> latin; echo z >> binary; printf '\0\1' > new.bin; rm gone empty; touch new
        mkdir sub; mv moved sub/; chmod +x script; ln -sf plain 'to link'; ln -s nowhere link
        rm 'to folder'; mkdir 'to folder'; echo in > 'to folder/in'; echo x >> same
        echo 1 > 茶.txt; echo 2 > $'odd "name"\n\xff'
    """
    project.run(shell(script), "Done.")
    turn(project, shell("echo text > same"), call("edit_file", path="plain", old="line 39", new=""))
    patch, said, code = patch_of(project)
    assert (code, said) == (0, "") and b"same" not in patch
    subprocess.run(["git", "apply"], input=patch, cwd=copy, check=True)
    assert files_in(copy) == files_in(project.workspace)
    subprocess.run(["git", "apply", "-R"], input=patch, cwd=copy, check=True)
    assert {name: (copy / name).read_bytes() for name in before} == before


def test_the_diff_names_what_it_leaves_out(project):
    project.write("workspace/keyed", f"{KEY}\n")
    project.run(shell("echo 1 | tee -a keyed kept; echo 2 > edited"), "Done.")
    project.write("workspace/edited", "my own work\n")
    patch, said, code = patch_of(project)
    assert code == 1 and "edited: it was edited" in said and "keyed: its patch" in said
    assert patch.count(b"diff --git") == 1 and b"+++ b/kept" in patch


def test_undo_takes_back_one_turn_at_a_time(project, server):
    project.write("workspace/a", "0\n")
    states = [files_in(project.workspace)]
    project.run(shell("echo 1 > a; echo 1 > b"), "Done.")
    states.append(files_in(project.workspace))
    turn(project, call("write_file", path="a", content="2\n"), shell("mkdir c; mv b c/b"))
    states.append(files_in(project.workspace))
    turn(project)  # A question changes nothing.
    for state in reversed(states):
        assert project.cli("undo", "--last", "--yes").code == 0
        assert files_in(project.workspace) == state
    assert "nothing to put back" in project.cli("undo", "--last", "--yes").out


@pytest.mark.parametrize("flags, left", [(["--last"], "1\n"), ([], "0\n")])
def test_a_run_goes_on_after_a_turn_was_taken_back(project, server, flags, left):
    project.write("workspace/a", "0\n")
    project.run(shell("echo 1 > a"), "Done.")
    turn(project, shell("echo 2 > a"))
    project.cli("undo", "--last", "--yes")
    assert b"-0\n+1\n" in patch_of(project)[0]
    turn(project, shell("echo 3 > a"))
    assert 'since I said "Go on"' in str(server.requests[-1])
    assert project.cli("undo", "--yes", *flags).code == 0 and project.read("workspace/a") == left


def test_a_turn_that_was_resumed_is_still_one_turn(project, server):
    project.run(shell("touch first"), "Done.")
    server.play(shell("touch second"), shell("touch third"), "Done.")
    assert project.cli("say", "More", "--yes", "--set", "budget.max_llm_calls=3").code == 3
    assert project.cli("resume", "--yes", "--set", "budget.max_llm_calls=9").code == 0
    project.cli("undo", "--last", "--yes")
    assert os.listdir(project.workspace) == ["first"]


def test_a_turn_that_cannot_be_taken_back_shields_those_before_it(project):
    project.run(shell("touch first"), "Done.")
    turn(project, shell("touch second third"))
    project.write("workspace/second", "my own work")
    assert [project.cli("undo", "--last", "--yes").code for _ in range(2)] == [1, 1]
    assert sorted(os.listdir(project.workspace)) == ["first", "second"]


def test_a_diff_applies_in_a_subfolder_of_a_repository(project):
    subprocess.run(["git", "init", "-q"], cwd=project.root, check=True)
    project.write("workspace/a.txt", "old\n")
    project.run(call("write_file", path="a.txt", content="new\n"), "Done.")
    patch = project.cli("diff").out
    subprocess.run(["git", "apply", "-R"], input=patch.encode(), cwd=project.workspace, check=True)
    assert project.read("workspace/a.txt") == "old\n"
