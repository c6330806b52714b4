"""`batch --scheduler` on a real Dask scheduler with two workers. The model is scripted."""

import csv
import json
import os
import re
import signal
import subprocess
import threading
from pathlib import Path

import pytest
from conftest import KEY, ROOT, wait_until
from loopback import WORKERS_KEY, Dask, require_loopback_alone, running
from scripted import call, reply

require_loopback_alone()
TASK = "---\nparams: {word: null}\n---\n# Task\nWrite {{word}}\n# Done means\n- {{word}}.txt exists"
PRICE = {"input_per_million": 0, "output_per_million": 1_000}
SLEEP = "654.321"


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    cluster = Dask(tmp_path_factory.mktemp("dask"), hidden=tmp_path_factory.getbasetemp())
    cluster.add_workers("left", "right")
    yield cluster
    cluster.close()


@pytest.fixture
def words(project, dask):
    """Gives the command line of a batch with these inputs."""
    project.write("task.md", TASK)
    project.write("workspace/seed", "from home\n")

    def command(inputs, *flags, address=dask.address):
        project.write("in.csv", "\n".join(["word", *inputs]))
        always = ["batch", "task.md", "--inputs", "in.csv", "--yes", "--json"]
        return [*always, "--scheduler", address, *flags]

    return command


def shell_then_done(command):
    def step(body):
        if body["messages"][-1]["role"] == "tool":
            return "Done."
        word = body["messages"][1]["content"].split()[1]
        return call("run_shell", command=f"{command} > {word}.txt")

    return step


def rows_of(result):
    with open(Path(result["report"]).with_suffix(".csv"), encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_items_run_on_both_workers_with_their_keys_and_the_records_come_home(
    project, server, words
):
    both = threading.Barrier(2, timeout=60)
    work = shell_then_done("{ cat seed; env; }")

    def together(body):
        both.wait()
        return work(body)

    server.play(together)
    project.configure(policy={"pass_env": ["WORKER_NAME", "OMP_NUM_THREADS", "PYTHONHASHSEED"]})
    ran = project.cli(*words(["a"], "--repeats", "2", "--apply"))
    assert [item["outcome"] for item in ran.json["items"]] == ["done", "done"], ran.err
    assert len(server.requests) == 4
    assert {row["worker"] for row in rows_of(ran.json)} == {"left", "right"}
    assert {headers["authorization"] for headers in server.headers} == {f"Bearer {WORKERS_KEY}"}

    run = ran.json["items"][0]["run"]
    seen = project.read(f"logs/{run}/changed/a.txt")
    assert seen.startswith("from home\n") and "WORKER_NAME=" in seen
    assert not re.search("OMP_NUM_THREADS|PYTHONHASHSEED|API_KEY", seen)
    assert str(project.root / f"reports/{run}.md") in project.cli("status", run).out


@pytest.mark.parametrize("place", ["workspace/notes", "input"])
def test_a_key_in_a_file_or_an_input_is_not_sent(project, server, words, place):
    project.write(place, KEY)
    ran = project.cli(*words([KEY if place == "input" else "a"]))
    assert ran.code == 2 and "holds one of your keys" in ran.err and not server.requests


def test_the_users_own_config_and_settings_hold_on_a_worker(project, server, words, own_folder):
    (own_folder / "harness.yaml").write_text("policy: {block: [web_search]}")
    server.play(lambda body: "Done.")
    project.cli(*words("a", "--set", "policy.block=[run_shell]"))
    offered = {tool["function"]["name"] for tool in server.requests[0]["tools"]}
    assert "write_file" in offered and not offered & {"web_search", "run_shell"}


def test_the_cap_is_over_all_workers(project, server, words):
    project.configure(model={"price": PRICE, "max_tokens": 100})
    server.play(lambda body: reply(call("list_files"), usage=(1, body["max_tokens"])))
    ran = project.cli(*words("ab", "--max-cost", "0.35"))
    assert ran.code == 3, ran.err
    assert 0.2 < sum(completion for _, completion in server.billed) / 1000 <= 0.35


def test_stop_leaves_no_orphan_and_resume_goes_on(project, server, words):
    server.play(shell_then_done(f"sleep {SLEEP}"))
    batch = project.spawn(*words("ab"))
    wait_until(lambda: len(running(SLEEP)) == 2)
    assert project.cli("stop").code == 0 and batch.wait() == 130
    assert running(SLEEP) == []
    ran = project.cli("resume", "--yes", "--json", "--apply")
    assert ran.code == 0 and len(server.requests) == 4 and project.read("workspace/b.txt") == ""


def test_a_killed_batch_leaves_no_orphan(project, server, words):
    server.play(shell_then_done(f"sleep {SLEEP}"))
    batch = project.spawn(*words("a"))
    wait_until(lambda: running(SLEEP))
    batch.kill()
    wait_until(lambda: not running(SLEEP))


def test_a_killed_workers_item_runs_again_and_is_shown_as_such(project, server, words, dask):
    project.configure(policy={"pass_env": ["WORKER_NAME"]})
    server.play(call("run_shell", command=f"sleep {SLEEP}"), shell_then_done("true"))
    batch = project.spawn(*words("a"))
    wait_until(lambda: running(SLEEP))
    environment = Path(f"/proc/{running(SLEEP)[0]}/environ").read_text()
    dask.kill_worker(re.search(r"WORKER_NAME=(\w+)", environment)[1])
    result = json.loads(batch.communicate()[0])
    assert [(row["outcome"], row["lost_workers"]) for row in rows_of(result)] == [("done", "1")]
    assert "Run again after a worker was lost" in Path(result["report"]).read_text()
    assert len(server.requests) == 3
    wait_until(lambda: not running(SLEEP))


def test_tls_as_the_docs_set_it_up_and_a_scheduler_that_dies(project, server, words, tmp_path):
    [script] = re.findall(r"```sh\n(mkdir.*?)```", (ROOT / "docs/machines.md").read_text(), re.S)

    def credentials(home):
        home.mkdir()
        env = {"HOME": str(home), "PATH": os.environ["PATH"]}
        subprocess.run(["bash", "-ec", script], env=env, check=True, capture_output=True)
        return env

    ours, strangers = credentials(tmp_path / "ours"), credentials(tmp_path / "strangers")
    secure = Dask(tmp_path / "ours", hidden=project.root, protocol="tls")
    try:
        # The stranger trusts the scheduler, so that it is the scheduler that has to refuse.
        with open(tmp_path / "strangers/.config/dask/cluster.crt", "a") as trusted:
            trusted.write((tmp_path / "ours/.config/dask/cluster.crt").read_text())
        command = words("a", address=secure.address)
        stranger = project.spawn(*command, env=strangers)
        secure.add_workers("safe")
        said = stranger.communicate()[1]
        assert stranger.returncode == 2 and "cannot be used" in said and "Traceback" not in said

        server.play(shell_then_done("true"))
        assert project.spawn(*command, env=ours).wait() == 0

        server.play(shell_then_done(f"sleep {SLEEP}"))
        batch = project.spawn(*command, env=ours)
        wait_until(lambda: running(SLEEP))
        os.killpg(secure.scheduler.pid, signal.SIGKILL)
        said = batch.communicate()[1]
        assert batch.returncode == 1 and "cannot be used" in said and "Traceback" not in said, said
        wait_until(lambda: not running(SLEEP))
    finally:
        secure.close()
