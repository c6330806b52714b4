"""Commands: no keyboard, no keys, capped output and no survivors, even with no sandbox."""

import tracemalloc
from contextlib import suppress

import pytest
from conftest import KEY, is_alive, wait_until
from scripted import call


@pytest.fixture(autouse=True)
def no_sandbox(project):
    project.configure(policy={"sandbox": "off"})


def shell(project, command, **more):
    project.run(call("run_shell", command=command, **more), "Done.")
    return project.server.results()[-1]


@pytest.mark.parametrize("launch", ["sleep 300", "setsid sleep 300"])
def test_a_background_child_neither_holds_us_up_nor_survives(project, launch):
    assert shell(project, f"{launch} & echo $! > pid; sleep 0.1; echo hi") == "exit code 0\nhi\n"
    wait_until(lambda: not is_alive(project.read("workspace/pid")), 10)


@pytest.mark.parametrize("trap", ["", "trap '' TERM;"])
def test_a_timeout_ends_the_whole_group_and_keeps_the_output(project, trap):
    text = shell(
        project, f"{trap} (sleep 300; touch late) & echo $! > pid; echo go; wait", timeout=1
    )
    assert text == "Error (error): timed out after 1 s\ngo\n"
    wait_until(lambda: not is_alive(project.read("workspace/pid")), 10)


def test_nothing_waits_for_a_keyboard(project, monkeypatch):
    monkeypatch.setenv("EDITOR", "sleep 300;:")
    assert shell(project, "cat") == "exit code 0\n"
    commit = "git init -q; touch a; git add a; git -c user.name=t -c user.email=t@t.test commit"
    assert "problem with the editor" in shell(project, commit)


def test_huge_output_is_capped_while_it_is_read(project):
    shell(project, "true")  # so that imports are not counted
    tracemalloc.start()
    text = shell(project, "printf a; head -c 200000000 /dev/zero | tr '\\0' y; printf z")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert text.startswith("exit code 0\nayy") and text.endswith("yyz") and peak < 20_000_000
    assert f" {200_000_000 - text.count('y')} characters cut" in text
    assert len(shell(project, "yes", timeout=0.5)) < 20_000


def test_children_get_no_keys_and_nothing_from_the_env_file(project, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-too")
    monkeypatch.setenv("PLAIN", "kept")
    project.write(".env", f"OPENAI_API_KEY={KEY}\nAPP_DB=real\nWANTED=yes\n")
    project.configure(policy={"pass_env": ["WANTED"]})
    project.task(done_means=["`env > seen-by-check` passes"])
    shell(project, "env > seen")
    for seen in (project.read("workspace/seen"), project.read("workspace/seen-by-check")):
        assert "API_KEY" not in seen and "APP_DB" not in seen
        assert "PLAIN=kept" in seen and "WANTED=yes" in seen


def test_plain_words_and_builtins_run_as_in_a_shell(project):
    assert shell(project, "printf '%s|' 'a b' \"c;d\"") == "exit code 0\na b|c;d|"
    assert shell(project, "exit 3") == "exit code 3\n"
    assert shell(project, "no-such-program").startswith("exit code 127")


def test_the_report_names_files_that_a_command_changed(project):
    shell(project, "touch made")
    assert "made" in project.report().partition("## Files changed")[2].partition("## Timeline")[0]


def test_a_child_ends_with_its_command_and_not_only_with_the_run(project, server):
    def look_and_answer(body):
        with suppress(AssertionError):
            wait_until(lambda: not is_alive(project.read("workspace/pid")), seconds=10)
        return "alive" if is_alive(project.read("workspace/pid")) else "ended"

    project.configure(policy={"sandbox": "off"})
    ran = project.run(call("run_shell", command="sleep 300 & echo $! > pid"), look_and_answer)
    assert ran.out == "ended\n"
