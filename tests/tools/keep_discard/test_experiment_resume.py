"""Whenever the process dies, `resume` ends where an undisturbed run would have."""

import shutil
import threading

import pytest
from conftest import wait_until
from experiment_lab import lab_fixture  # noqa: F401

from harness import logger
from harness.logger import Journal
from harness.sandbox.processes import Processes


def keep_then_discard(lab):
    """The same proposals however often they are asked for."""
    lab.proposals = [lambda request: 9 if "#1 " in request["messages"][1]["content"] else 5] * 999
    lab.make_repository()
    return ["--yes", "--iterations", "2", "--apply"]


def assert_whole(lab):
    assert lab.verdicts() == ["kept", "no_gain"]
    rows = [(row["experiment_id"], row["metric_after"]) for row in lab.rows()]
    assert rows == [("E000", "10"), ("E001", "5"), ("E002", "9")]
    assert lab.on_branch("rev-list", "--count", "@") == "2\n"
    assert lab.on_branch("show", "@:value.txt") == lab.read("value.txt") == "5\n"
    assert lab.on_branch("rev-parse", "@")[:7] == lab.rows()[1]["commit_hash"]
    assert lab.artifact("run-summary.json")["iterations"] == 2
    assert len(lab.git("worktree", "list").splitlines()) == 1
    assert "-10\n+5" in lab.project.report()


def crash_sites(lab, monkeypatch, folder, is_wanted):
    """Run once, and copy the project after each process and event: what kill -9 would leave."""
    flags, sites, one_at_a_time = keep_then_discard(lab), [], threading.RLock()

    def copying_after(method, name_of):
        def wrapper(self, /, *arguments, **named):
            first = arguments[0] if arguments else named["type"]
            with getattr(self, "_lock", one_at_a_time):
                result = method(self, *arguments, **named)
                if is_wanted(name_of(first, named)):
                    sites.append(shutil.copytree(lab.project.root, folder / str(len(sites))))
                return result

        return wrapper

    with monkeypatch.context() as patch:
        event = copying_after(Journal.write, lambda type, fields: fields.get("kind", type))
        patch.setattr(Journal, "write", event)
        patch.setattr(Processes, "run", copying_after(Processes.run, lambda argv, _: argv[-1]))
        ran = lab.project.run(flags=flags)
        assert ran.code == 0, ran.err
    assert_whole(lab)
    return sites


def resume_each(lab, monkeypatch, sites):
    for site in sites:
        shutil.rmtree(lab.project.root)
        shutil.copytree(site, lab.project.root)
        monkeypatch.chdir(lab.project.root)
        paid = [e for e in logger.read(lab.project.journal) if e.get("kind") == "proposal"]
        lab.server.requests.clear()
        ran = lab.project.cli("resume", "--yes")
        assert ran.code == 0, (site.name, ran.err)
        assert_whole(lab)
        assert len(lab.asked("proposer")) == 2 - len(paid)


def test_resume_around_each_decision(lab, monkeypatch, tmp_path):
    wanted = ("proposal", "experiment", "file_change")
    sites = crash_sites(lab, monkeypatch, tmp_path / "sites", lambda name: name in wanted)
    assert len(sites) == 6
    resume_each(lab, monkeypatch, sites)


@pytest.mark.real
def test_resume_after_every_process_and_every_event(lab, monkeypatch, tmp_path):
    sites = crash_sites(lab, monkeypatch, tmp_path / "sites", lambda name: name != "run_finished")
    assert len(sites) > 100
    resume_each(lab, monkeypatch, sites)


def test_resume_after_a_real_kill_while_measuring(lab, tmp_path):
    hang_once = f"grep -q 9 value.txt && mkdir {tmp_path}/measuring && sleep 60"
    lab.file("measure.sh", f"{hang_once}; cat value.txt")
    child = lab.project.spawn("run", "task.md", *keep_then_discard(lab))
    wait_until((tmp_path / "measuring").exists)
    child.kill()
    child.wait()
    assert lab.project.cli("resume", "--yes").code == 0
    assert_whole(lab)


def test_resume_does_not_move_a_branch_that_the_user_has_checked_out(lab):
    lab.make_repository()
    lab.project.configure(budget={"max_llm_calls": 0})
    assert lab.run(5).code == 3
    lab.git("switch", lab.artifact("run-summary.json")["branch"])
    lab.git("commit", "--allow-empty", "-m", "mine")
    assert lab.project.cli("resume", "--yes").code == 1
    assert lab.git("log", "-1", "--format=%s") == "mine\n"


def test_a_resumed_run_may_change_its_limits_but_not_its_metric(lab):
    lab.project.configure(budget={"max_llm_calls": 2})
    assert lab.run(5).code == 3
    assert lab.on_branch("show", "@:value.txt") == "10\n"
    lab.project.configure(budget={"max_llm_calls": 20})
    lab.eara(metric={"direction": "higher"})
    ran = lab.project.cli("resume", "--yes")
    assert ran.code == 2 and "changed since the baseline" in ran.err
    lab.eara()
    assert lab.project.cli("resume", "--yes").code == 0 and lab.verdicts() == ["kept"]
