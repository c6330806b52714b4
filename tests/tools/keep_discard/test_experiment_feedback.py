"""What the proposer is shown, what it is never shown, and its try at a repair."""

import base64

from experiment_lab import lab_fixture, noatime_fixture, shell, write  # noqa: F401
from scripted import call

SECRET = '{"question": "the unseen question", "answer": 4711}'


def as_code(lab, code="echo 10", **keys):
    """Make value.txt a script, so that a candidate runs and prints."""
    lab.file("value.txt", code)
    lab.file("measure.sh", "sh value.txt")
    lab.eara(**keys)


def test_the_proposer_sees_the_incumbents_output_the_last_failure_and_earlier_diffs(lab):
    as_code(lab, "echo parsing is slow; echo 10")
    read_the_diff = call("read_file", path=".experiments/1.diff")
    lab.run("echo it broke >&2; exit 1", [read_the_diff, write("echo sorting is slow; echo 5")], [])
    assert lab.verdicts() == ["crash", "kept", "no_change"]
    assert "parsing is slow" in lab.prompt(0)
    last = lab.prompt(-1)
    assert "sorting is slow" in last and "parsing is slow" not in last
    assert "What #1, which was discarded, printed:\n```text\nit broke" in last
    assert "+echo it broke" in lab.told()
    assert ".experiments" not in lab.on_branch("ls-tree", "@")


def test_feedback_files_reach_the_proposer_and_no_commit(lab):
    lab.file(".gitignore", "*.prof\n")
    as_code(
        lab,
        "echo hot spot > run.prof; echo 10",
        metric={"feedback_files": ["*.prof", "failed.txt"]},
    )
    lab.run("echo case $((6 * 7)) > failed.txt; echo 5", [])
    assert "run.prof:\nhot spot" in lab.prompt(0) and "failed.txt:\ncase 42" in lab.prompt(1)
    assert lab.verdicts()[0] == "kept" and "failed.txt" not in lab.on_branch("ls-tree", "@")


def test_program_md_or_the_named_instructions_are_part_of_the_goal(lab):
    lab.file("program.md", "Prefer odd numbers.")
    lab.file("other.md", "Prefer even numbers.")
    lab.eara(source_files=["*.md", "value.txt"])
    lab.run(shell("echo Anything goes. > program.md"))
    assert "Prefer odd numbers." in lab.prompt(0) and lab.verdicts() == ["out_of_scope"]
    lab.eara(instructions="other.md")
    lab.run([])
    assert "Prefer even numbers." in lab.prompt(1) and "odd" not in lab.prompt(1)


def test_a_program_md_that_is_named_as_a_source_stays_editable(lab):
    lab.file("program.md", "Prefer odd numbers.")
    lab.eara(source_files=["program.md", "value.txt"])
    lab.run([write("New.", "program.md"), write(5)])
    assert lab.verdicts() == ["kept"] and "odd" not in lab.prompt(0)


def test_a_crash_or_a_failed_gate_gets_one_try_at_repair(lab):
    as_code(lab, gates={"test": {"command": "! grep bad value.txt"}})
    lab.repairs = ["echo 8", "echo 7; exit 2", "echo 6"]
    lab.run("ecoh 8", "echo 7 # bad", "echo 9")
    assert lab.verdicts() == ["kept", "crash", "no_gain"] and lab.repairs == ["echo 6"]
    assert [decision["repairs"] for decision in lab.decisions()] == [1, 1, 0]
    assert "ecoh: not found" in lab.prompt(1) and "+ecoh 8" in lab.prompt(1)
    assert lab.on_branch("show", "@:value.txt") == "echo 8\n"


def test_a_repair_is_checked_for_its_scope_too(lab):
    as_code(lab)
    lab.repairs = [shell("echo 'echo 0' > measure.sh")]
    lab.run("exit 1")
    assert lab.verdicts() == ["out_of_scope"]


def test_the_reason_for_a_crash_is_its_last_line(lab):
    as_code(lab)
    frames = "seq -f '  File \"model.py\", line %g, in forward' 300 >&2"
    lab.run(f"echo step 1; {frames}; echo RuntimeError: CUDA out of $0 >&2; exit 1", [])
    last_line = "RuntimeError: CUDA out of value.txt"
    assert last_line in lab.rows()[1]["description"] and last_line in lab.project.report()
    assert f"(crash): the metric command: exit code 1: {last_line}" in lab.prompt(-1)


def with_hidden_answers(lab, **keys):
    lab.file("evals/test.jsonl", SECRET + "\n")
    lab.file("eval.sh", "echo holdout says 3.25 >&2; cat evals/$1.jsonl >&2; echo 3.25")
    metric = {"holdout_command": "sh eval.sh test", "hidden": ["evals"], **keys}
    as_code(lab, "echo all is well; echo 10", metric=metric, probe=False)


def test_no_model_can_read_a_hidden_file_or_the_holdouts_output(lab):
    with_hidden_answers(lab)
    peek = [call("read_file", path="evals/test.jsonl"), shell("grep -r unseen .; git log -p")]
    lab.run([*peek, write("echo 5")], [])
    assert lab.verdicts() == ["kept", "no_change"] and "all is well" in lab.prompt(0)
    assert not any(word in lab.told() for word in ("unseen question", "3.25"))
    assert lab.on_branch("show", "@:evals/test.jsonl") == SECRET + "\n"


def test_a_candidate_cannot_print_a_hidden_file_for_the_next_proposer(lab):
    with_hidden_answers(lab, feedback_files=["*.out"])
    ran = lab.run(
        "base64 -w0 evals/test.jsonl; exit 1",
        "base64 -w0 evals/test.jsonl | tee a.out; echo; echo 5",
        "base64 -w0 eara.yaml; exit 1",
        "git show HEAD:evals/test.jsonl; exit 1",
        "ln -s evals/test.jsonl b.out; exit 1",
        [],
    )
    assert "withheld" in ran.err and "[hidden]" in lab.told()
    encoded = [
        base64.b64encode(text.encode()[:15]).decode() for text in (SECRET, lab.read("eara.yaml"))
    ]
    assert not any(word in lab.told() for word in ("unseen question", *encoded))


def test_where_reads_are_not_recorded_all_output_is_withheld(lab, noatime):
    with_hidden_answers(lab)
    assert "withheld" in lab.run([]).err and "all is well" not in lab.told()


def test_a_small_proposer_is_shown_the_files_and_writes_fenced_code(lab):
    lab.project.configure(model={"small": True})
    lab.file("code.py", "def f():\n    return 1\n")
    lab.eara(source_files=["code.py"])
    lab.project.run("It is less.\n\n```python\ndef f():\n    return 0\n```")
    assert "def f():\n    return 1" in lab.project.events("turn")[0]["text"]
    wrote = next(e for e in lab.project.events("tool_result") if e["tool"] == "write_file")
    assert "+    return 0" in wrote["content"]


def test_the_history_leaves_out_what_was_only_claimed_and_a_bare_value(lab):
    lab.run([], [])
    lab.run([])
    assert "#1 -> discard (no_change)" in lab.prompt(1)
    for words in ("Nothing to do", ".experiments", "From a run"):
        assert words not in lab.prompt(1) + lab.prompt(2)
