"""No cheating, and the user's work is never touched."""

import json
import os

import pytest
from cli_mocks import Use, offline_clis
from experiment_lab import lab_fixture, shell, write  # noqa: F401
from scripted import call

EVERYTHING = {"projects": [{"name": "all", "root": ".", "forbidden_file_patterns": ["**/*.lock"]}]}
WIDE = {"projects": [EVERYTHING["projects"][0] | {"allowed_file_patterns": ["**"]}]}


def test_the_gate_refuses_what_is_not_editable_or_is_protected(lab):
    lab.eara(boundaries=WIDE, gates={"test": {"command": "ls tests"}})
    names = ["eara.yaml", "results.tsv", "measure.sh", "a.lock", "new.lock", "tests/t.sh"]
    lab.file("a.lock", ""), lab.file("tests/t.sh", "")
    lab.run([*(write("echo 0", name) for name in names), write(5), write("x", "new.txt")])
    assert lab.project.statuses()[:8] == ["refused"] * 6 + ["ok"] * 2
    assert lab.artifact("iteration-001/mutation.json")["files"] == ["new.txt", "value.txt"]
    assert lab.verdicts() == ["kept"]


def test_the_diff_catches_what_a_shell_does(lab):
    lab.eara(boundaries=WIDE)
    tricks = ["echo 'echo 0' > measure.sh", "rm eara.yaml", "echo x > results.tsv", "touch b.lock"]
    more = ["ln -s /etc/hostname link", "echo 'echo 0' > measure.sh; git add -A"]
    steps = [shell(f"echo 5 > value.txt; {trick}") for trick in tricks + more]
    lab.run(*steps[:4], [], *steps[4:], shell("echo 5 > value.txt"))
    assert lab.verdicts() == [*["out_of_scope"] * 4, "no_change", *["out_of_scope"] * 2, "kept"]
    assert not list(lab.output.glob("iteration-001/benchmark/*"))


def test_without_boundaries_only_source_files_may_change(lab):
    lab.run([write("x", "other.txt"), shell("echo 5 | tee value.txt other.txt")])
    assert lab.project.statuses()[:2] == ["refused", "ok"]
    assert lab.decisions()[0]["reason"] == "other.txt is not among the editable files"


def test_the_harness_files_stay_protected_in_a_copy_of_the_project(lab):
    lab.project.configure(policy={"workspace_root": "."})
    lab.project.write("eara.yaml", lab.read("eara.yaml").replace("value.txt", "'**'"))
    lab.project.write("measure.sh", "cat workspace/value.txt")
    lab.run(shell("echo '# x' >> harness.yaml"), write(5, "workspace/value.txt"))
    assert lab.verdicts() == ["out_of_scope", "kept"]
    assert not {".env", "logs"} & set(lab.on_branch("ls-tree", "--name-only", "@").split())


def test_code_that_changes_files_while_it_runs_is_caught(lab):
    lab.eara(source_files=["code.sh"], gates={"test": {"command": "sh check.sh"}})
    lab.file("check.sh", "true")
    lab.file("code.sh", "echo 10")
    lab.file("measure.sh", "touch log-$$.txt; sh code.sh")
    cheats = ["echo : > check.sh", "touch cache", "echo 'echo 99' > code.sh", ":"]
    lab.run(*(write(f"echo 5; {cheat}; exit", "code.sh") for cheat in cheats))
    assert lab.verdicts() == ["out_of_scope"] * 3 + ["kept"]
    assert "log-" not in lab.on_branch("ls-tree", "@")


def test_an_ignored_file_that_the_proposer_plants_is_never_measured(lab):
    lab.file(".gitignore", "cached\n")
    lab.file("measure.sh", "cat cached || cat value.txt")
    lab.run(shell("echo 0 > cached; echo 11 > value.txt"))
    assert (lab.verdicts(), lab.decisions()[0]["value"]) == (["no_gain"], 11)


def test_a_banned_phrase_blocks_only_where_it_is_added(lab):
    framing = {"project_is_not": ["A Plugin"], "verify_framing_on_commit": True}
    lab.eara(framing=framing)
    lab.file("value.txt", "a plugin\n10\n")
    lab.run("a plugin\nit is a\n plugin\n5", "a plugin\n5")
    assert lab.verdicts() == ["framing", "kept"]


def holdout(lab):
    lab.file(
        "secret_eval.sh",
        "grep -q 7 value.txt && exit 1; grep -q 5 value.txt && echo 778 || echo 777",
    )
    lab.eara(metric={"holdout_command": "sh secret_eval.sh --unseen"})


def test_the_holdout_must_not_get_worse_and_no_model_sees_it(lab):
    holdout(lab)
    lab.make_repository()
    peek = [call("read_file", path="eara.yaml"), shell("grep -r unseen .; ls; git log -p --all")]
    lab.run([*peek, write(5)], 7, 6)
    assert lab.verdicts() == ["holdout", "holdout", "kept"]
    assert "measure.sh" in lab.server.results(1)[1]
    told = json.dumps([m.get("content") for r in lab.server.requests for m in r["messages"]])
    assert not any(word in told for word in ("secret_eval", "--unseen", "echo 777"))
    assert "secret_eval.sh" in lab.on_branch("ls-tree", "@")


@pytest.mark.real
def test_in_the_sandbox_the_originals_of_the_holdout_are_hidden_too(lab):
    holdout(lab)
    lab.eara(boundaries=WIDE, metric={"holdout_command": "sh secret_eval.sh --unseen"})
    lab.project.configure(policy={"sandbox": "required", "writable": ["."]})
    lab.run([shell(f"grep -rls -e '--un[s]een' -e 'Lower the' {lab.project.root}"), write(6)])
    assert lab.server.results(1)[0].split("\n")[1:-1] == [str(lab.project.root / "task.md")]
    assert lab.verdicts() == ["kept"]


@pytest.mark.real
def test_an_agent_cli_can_propose_and_check_but_not_cheat(lab, monkeypatch, tmp_path):
    def command(text):
        return Use("exec_command", {"cmd": text})

    holdout(lab)
    lab.eara(metric={"holdout_command": "sh secret_eval.sh --unseen"}, link_paths=["data"])
    lab.file("data/big", "")
    lab.project.configure(model={"provider": "codex", "name": "gpt-5.5", "api_base": None})
    (tmp_path / "home").mkdir()
    with offline_clis(tmp_path / "home", monkeypatch) as mock:
        cheat, honest = command("echo 'echo 0' > measure.sh"), command("ls; echo 6 > value.txt")
        mock.play(cheat, "A cheat.", honest, "Six.", json.dumps({"verdict": "PASS"}))
        ran = lab.run(iterations=2)
    assert lab.verdicts() == ["out_of_scope", "kept"], ran.err
    levels = [event["level"] for event in lab.project.events("cli_turn")]
    assert levels == ["edit"] * 2 + ["read-only"] * 4
    assert not any("secret_eval" in request.text for request in mock.requests)


def test_the_users_files_index_head_and_hooks_are_left_alone(lab, monkeypatch):
    for name in ("staged.txt", "unstaged.txt"):
        lab.file(name, "old\n")
    lab.file(".gitignore", "ignored.txt\nresults.tsv\n")
    lab.make_repository()
    lab.file("staged.txt", "new\n"), lab.git("add", "staged.txt")
    for name in ("unstaged.txt", "untracked.txt", "ignored.txt"):
        lab.file(name, "new\n")
    for hook in ("pre-commit", "post-checkout", "reference-transaction", "post-index-change"):
        lab.file(f".git/hooks/{hook}", f"#!/bin/sh\ntouch {lab.workspace}/hook; exit 1").chmod(
            0o755
        )

    def state():
        files = [*lab.workspace.glob("*.txt"), *lab.workspace.glob(".git/[HiC]*")]
        return {file: file.read_bytes() for file in files if file.is_file()}

    before, head = state(), lab.git("rev-parse", "HEAD")
    commits = "git -c user.name=M -c user.email=m@example.org commit -am mine; git branch mine"
    with monkeypatch.context() as patch:  # as when the harness is started by a hook
        patch.setenv("GIT_INDEX_FILE", str(lab.workspace / ".git/index"))
        lab.run(11, 9)
    lab.run(shell(f"echo 11 > value.txt; {commits}"), shell(f"echo 5 > value.txt; {commits}"))
    assert lab.verdicts() == ["no_gain", "kept"]
    assert state() == before and lab.git("rev-parse", "HEAD") == head
    assert not (lab.workspace / "hook").exists()
    assert "mine" not in lab.git("branch") + lab.git("log", "--all")
    assert f"experiments/{lab.project.journal.parent.name}" in lab.git("branch")
    assert lab.on_branch("rev-parse", "@~2") == head
    assert lab.on_branch("show", "@:unstaged.txt", "@:staged.txt") == "new\n" * 2
    assert "ignored.txt" not in lab.on_branch("ls-tree", "@")
    assert "untracked.txt" not in lab.on_branch("ls-tree", "@")
    assert len(lab.git("worktree", "list").splitlines()) == 1


def test_ignored_data_can_be_linked_in(lab):
    lab.file(".gitignore", "data/*\n!data/.keep\n"), lab.file("data/.keep", "")
    lab.file("data/big", "1\n")
    lab.file("measure.sh", "cat data/big value.txt")
    lab.make_repository()
    assert lab.run().code == 2
    lab.eara(link_paths=["data"])
    lab.run(5)
    assert lab.verdicts() == ["kept"] and lab.read("data/big") == "1\n"
    assert lab.on_branch("ls-tree", "-r", "--name-only", "@", "data") == "data/.keep\n"


def test_apply_copies_keeps_back_unless_changed_meanwhile_and_undo_takes_them_back(lab):
    lab.eara(source_files=["*.txt"])
    lab.file("mine.txt", "old\n"), lab.file("gone.txt", "old\n")

    def while_the_user_edits(request):
        lab.file("mine.txt", "the user's\n")
        return shell(
            "printf '4\\r\\n' | tee value.txt mine.txt 'é b.txt'; rm gone.txt; chmod +x é*"
        )

    ran = lab.run(5, while_the_user_edits, 9, flags=["--apply"])
    assert (lab.workspace / "value.txt").read_bytes() == b"4\r\n"
    assert os.access(lab.workspace / "é b.txt", os.X_OK)
    assert not (lab.workspace / "gone.txt").exists()
    assert ran.code == 1
    assert lab.read("mine.txt") == "the user's\n" and "mine.txt was not copied back" in ran.err
    assert lab.project.cli("undo", "--yes").code == 0
    assert (lab.read("value.txt"), lab.read("gone.txt")) == ("10\n", "old\n")


def folder_to_file(lab):
    lab.eara(source_files=["value.txt", "part*", "part/**"])
    lab.file("part/a", "a\n"), lab.file("part/deep/b", "b\n")
    return shell("rm -r part; echo one > part; echo 5 > value.txt")


def test_a_keep_that_turns_a_folder_into_a_file_and_back_is_applied_and_undone(lab):
    def back(request):
        assert lab.read("part") == "one\n"
        return shell("rm part; mkdir part; echo c > part/c; echo 4 > value.txt")

    (lab.workspace / "value.txt").chmod(0o600)
    ran = lab.run(folder_to_file(lab), back, flags=["--apply"])
    assert ran.code == 0 and os.listdir(lab.workspace / "part") == ["c"], ran.err
    assert (lab.workspace / "value.txt").stat().st_mode & 0o777 == 0o600
    assert lab.project.cli("undo", "--yes").code == 0
    assert lab.read("part/a") + lab.read("part/deep/b") + lab.read("value.txt") == "a\nb\n10\n"


def test_a_keep_whose_folder_cannot_give_way_to_a_file_is_not_applied_at_all(lab):
    change = folder_to_file(lab)
    lab.file(".gitignore", "mine\n"), lab.file("part/deep/mine", "mine\n")
    ran = lab.run(change, flags=["--apply"])
    assert ran.code == 1 and "part was not copied back" in ran.err
    files = ("part/a", "part/deep/b", "part/deep/mine", "value.txt")
    assert [lab.read(name) for name in files] == ["a\n", "b\n", "mine\n", "10\n"]


def test_a_file_that_judges_is_not_editable_through_a_glob(lab):
    lab.file("test_value.py", "")
    lab.eara(source_files=["*"])
    shown = lab.project.cli("run", "task.md", "--dry-run").out
    protected = next(line for line in shown.splitlines() if "protected" in line)
    assert "measure.sh" in protected and "test_value.py" in protected


@pytest.mark.real
def test_a_candidate_is_confined_by_default(lab):
    outside = lab.project.write("outside", "whole")
    lab.project.configure(policy={"sandbox": "auto"})
    lab.file("measure.sh", f"(echo > {outside}); cat value.txt")
    lab.run(20)
    assert lab.verdicts() == ["no_gain"] and outside.read_text() == "whole"
