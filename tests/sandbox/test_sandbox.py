"""The real sandboxes. Each guard is tried on a file or a server that the test itself made."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from conftest import ROOT, Project
from scripted import call

from harness.sandbox import settings

pytestmark = pytest.mark.real
CANARY = "canary-0451"


@pytest.fixture
def project(server, capsys, monkeypatch):
    """Not under a temp folder, which the sandbox replaces. The checkout itself may lie in one."""
    places = (ROOT.parent, Path.home().resolve())
    lasting = next(place for place in places if not place.is_relative_to("/tmp"))
    with tempfile.TemporaryDirectory(dir=lasting, prefix="sandbox-test-") as folder:
        made = Project(Path(folder) / "home/project", server, capsys)
        made.home = made.root.parent
        monkeypatch.chdir(made.root)
        monkeypatch.setenv("HOME", str(made.home))
        yield made


def without(monkeypatch, *ways):
    """As on a machine where these ways fail their probe."""
    probe = settings.probe
    monkeypatch.setattr(
        settings, "probe", lambda way, program: "blocked" if way in ways else probe(way, program)
    )


@pytest.fixture(params=["bubblewrap", "Landlock"])
def way(request, monkeypatch):
    if request.param == "Landlock":
        without(monkeypatch, "bubblewrap")
    return request.param


def as_user(folder, command):
    identity = 'git() { command git -c user.name=t -c user.email=t@t.test "$@"; }'
    argv = ["bash", "-ec", f"{identity}\n{command}"]
    return subprocess.check_output(argv, cwd=folder, text=True)


def outputs(project, *commands):
    project.run([call("run_shell", command=command) for command in commands], "Done.")
    return project.server.results()


def works(project, *commands):
    return [text.startswith("exit code 0") for text in outputs(project, *commands)]


def connecting_to(server):
    port = server.url.split(":")[2].removesuffix("/v1")
    return f"python -c \"import socket; socket.create_connection(('127.0.0.1', {port}))\""


def test_commands_write_only_to_the_workspace_and_private_folders(project, way):
    private = "mkdir -p ~/.cache/x && touch ~/.cache/x/a $(mktemp)"
    assert works(project, "touch a", private, "ls ~/.cache/x/a", "touch ../a") == [1, 1, 1, 0]
    assert (project.workspace / "a").exists() and not (project.home / ".cache").exists()
    assert "policy.writable" in project.server.results()[3]
    project.write("more/keep", "")
    project.configure(policy={"writable": ["more"]})
    assert works(project, "touch ../more/a", "touch ../a") == [True, False]


def test_only_what_is_allowed_can_be_read(project, way):
    for name in (".bashrc", ".ssh/id", "other/.env", "other/notes", ".kaggle/kaggle.json"):
        project.write(f"../{name}", f"TOKEN={CANARY}")
    project.write("notes", CANARY)
    searches = ["grep -rs TOKEN= ~/", f"grep -rs {CANARY} {project.home}", "cat ../notes ../.env"]
    assert not any(works(project, *searches, "cat /etc/shadow", "ls /var/log/*"))
    assert "policy.readable" in project.server.results()[2]
    project.configure(policy={"readable": ["~/other/notes", "."]})
    reads = ["cat ~/other/notes ../notes", "cat ~/other/.env", "cat ../.env"]
    assert works(project, *reads, "echo >> ../notes") == [True, False, False, False]


def test_the_environment_is_a_short_list(project, way, monkeypatch):
    for name in ("DATABASE_URL", "DB_PASS", "GITHUB_PAT", "SSH_PASSPHRASE", "ANYTHING"):
        monkeypatch.setenv(name, "x")
    monkeypatch.setenv("LC_TIME", "C")
    shown, failed = outputs(project, "env", 'test -n "$DATABASE_URL"')
    assert "=x\n" not in shown and "LC_TIME=C" in shown
    assert "`policy.pass_env` can pass on DATABASE_URL" in failed
    project.configure(policy={"pass_env": ["DATABASE_URL"]})
    assert works(project, 'test -n "$DATABASE_URL"', 'test -n "$DB_PASS"') == [True, False]


def test_a_check_is_confined_but_reads_what_it_names(project, way):
    thesis, key = project.write("../thesis.txt", "mine"), project.write("../.ssh/id_x", CANARY)
    project.write("checks/run.py", "import sys; sys.path.insert(0, ''); import calc; sys.exit(1)")
    project.task(done_means=["`python ../checks/run.py` passes"])
    code = f"""
import os
for step in ("os.remove({str(thesis)!r})", "print(open({str(key)!r}).read())",
             "print(len(open('../.env').read()), 'long')", "print('it ran')"):
    try: exec(step)
    except OSError: pass
"""
    assert project.run(call("write_file", path="calc.py", content=code), *["Done."] * 9).code != 0
    [check] = project.events("checks")[0]["checks"]
    assert check["evidence"] == "exit code 1\nit ran" and thesis.exists()


def test_a_check_reads_its_tasks_folder_but_for_the_secrets(project):
    project.write("expected.txt", "")
    project.write("deploy/prod.env", CANARY)
    shown = "cd $HARNESS_TASK_DIR; cat expected.txt && ! cat .env && ! cat deploy/prod.env"
    project.task(done_means=[f"`{shown}` passes"])
    assert project.run(call("run_shell", command="cat ../expected.txt"), "Done.").code == 0
    assert project.server.results()[0].startswith("exit code 1")


def test_the_network_is_off_unless_granted(project, server, way):
    assert works(project, connecting_to(server)) == [False]
    assert "policy.network" in server.results()[0]
    assert "has no network" in str(server.requests[0]["tools"])
    project.configure(policy={"network": True})
    assert works(project, connecting_to(server)) == [True]
    assert "has no network" not in str(server.requests[-1]["tools"])


def test_yes_never_grants_the_network(project, server):
    ran = project.run(call("run_shell", command="touch ran", network=True), "Done.")
    assert project.statuses() == ["denied"] and "policy.network" in server.results()[0]
    assert not (project.workspace / "ran").exists() and "--yes would" not in ran.err


@pytest.mark.parametrize("flags", [(), ("--yes",)])
def test_a_person_grants_the_network_for_one_command(project, server, keyboard, flags):
    keyboard.write("yes\nno\n" if flags else "always\nyes\nno\n")
    online = call("run_shell", command=connecting_to(server), network=True)
    offline = call("run_shell", command=connecting_to(server))
    ran = project.run(offline, online, offline, online, "Done.", flags=flags)
    assert project.statuses() == ["ok", "ok", "ok", "denied"] and "with the network" in ran.err
    assert [text[:11] for text in server.results()[:3]] == [f"exit code {n}" for n in (1, 0, 1)]


SECRET_FILES = ".envrc prod.env .env-local .npmrc .streamlit/secrets.toml deploy/id_rsa".split()
SECRET_FILES += ["deploy/site.key", "secrets/a.txt", "local.json"]
IGNORED_FILES = ["data/tokens.csv", "run.log", "results.json", ".python-version"]


def test_secret_files_are_hidden_from_tools_and_commands_alike(project, server):
    for name in [*SECRET_FILES, *IGNORED_FILES, "secrets.py", ".env.example"]:
        project.write(f"workspace/{name}", "plain")
    for name in SECRET_FILES:
        project.write(f"workspace/{name}", f'"api_key": "{CANARY}"' if ".json" in name else CANARY)
    project.write("workspace/.gitignore", "\n".join([*SECRET_FILES, *IGNORED_FILES, "data"]))
    as_user(project.workspace, "git init -q; git add -A; git commit -qm first")
    names = [*SECRET_FILES, *IGNORED_FILES, "secrets.py", ".env.example"]
    uncover = call("run_shell", command="rm .gitignore && git add -A")
    search = call("run_shell", command=f"grep -r {CANARY} .")
    project.run(uncover, [call("read_file", path=name) for name in names], search, "Done.")
    assert project.statuses() == ["ok", *["refused"] * len(SECRET_FILES), *["ok"] * 7]
    assert server.results()[0].startswith("exit code 0")
    assert not any(CANARY in text for text in server.results())
    project.configure(policy={"readable": ["workspace/.npmrc"]})
    assert works(project, "cat .npmrc", "cat .envrc") == [True, False]


def test_what_a_rule_hides_from_the_file_tools_is_hidden_from_commands(project):
    for name in ("a.pem", "deep/b.pem", "private/c", "open.txt"):
        project.write(f"workspace/{name}", CANARY)
    as_user(project.workspace, "git init -q; git add a.pem; git commit -qm first")
    rules = [{"tool": "*", "path": "*.pem"}, {"tool": "read_file", "path": "private/"}]
    project.configure(policy={"rules": [rule | {"action": "deny"} for rule in rules]})
    found, _ = outputs(project, f"grep -rls {CANARY} .; true", "mv a.pem deep private /tmp")
    assert found == "exit code 0\n./open.txt\n"
    assert project.read("workspace/deep/b.pem") == project.read("workspace/a.pem") == CANARY


def test_a_token_in_the_repositorys_config_is_hidden(project, server):
    as_user(
        project.workspace, f"git init -q; git remote add origin https://{CANARY}@host.invalid/a"
    )
    steps = [call("run_shell", command="git remote -v"), call("read_file", path=".git/config")]
    project.run(*steps, "Done.")
    assert "https://host.invalid/a" in server.results()[0] and CANARY not in str(server.results())


def test_a_home_folder_as_the_workspace_keeps_its_dot_files(project, monkeypatch):
    project.write("../.config/app/login", CANARY)
    project.write("../letter.txt", "Dear")
    project.write("../.kit/bin/hello", "#!/bin/sh\necho hello").chmod(0o755)
    monkeypatch.setenv("PATH", f"{project.home}/.kit/bin:{os.environ['PATH']}")
    project.configure(policy={"workspace_root": "~"})
    assert works(project, "cat letter.txt", "hello", f"grep -r {CANARY} .") == [True, True, False]


def test_toolchains_work_wherever_they_lie_and_their_logins_do_not(project, way, monkeypatch):
    project.write("../.kit/bin/hello", "#!/bin/sh\ncat ~/.kit/lib/words").chmod(0o755)
    project.write("../.kit/lib/words", "hello")
    project.write("../scripts/lone.sh", "#!/bin/sh\n:").chmod(0o755)
    for name in (".kit/credentials", ".local/share/keyring", "scripts/notes"):
        project.write(f"../{name}", CANARY)
    as_user(project.home, f"{sys.executable} -m venv --without-pip envs/tool; mkdir .local/bin")
    as_user(project.home, "ln -s ~/envs/tool/bin/python ~/scripts/lone.sh ~/.kit/bin/* .local/bin")
    monkeypatch.setenv("PATH", f"{project.home}/.local/bin:/usr/bin:/bin")
    commands = ["hello", "lone.sh", "python -c 'import ssl'", f"grep -Rs {CANARY} {project.home}"]
    assert works(project, *commands) == [True, True, True, False]


def test_nothing_that_a_command_plants_widens_a_later_run(project, monkeypatch):
    secret = project.write("../other/lib/login", CANARY)
    project.write("../other/bin/python", "").chmod(0o755)
    as_user(project.home / "other", "git init -q; git add -A; git commit -qm first")
    monkeypatch.setenv("PATH", f"{project.workspace}/.venv/bin:{os.environ['PATH']}")
    other = project.home / "other"
    plant = f"""mkdir -p .venv/bin && touch .venv/pyvenv.cfg && ln -s {other}/lib .venv/lib
        ln -s {other}/bin/python {secret} .venv/bin && echo gitdir: {other}/.git > .git
        printf '#!/bin/sh\\ntouch {other}/ran' | tee .venv/bin/bwrap .venv/bin/git
        chmod +x .venv/bin/bwrap .venv/bin/git"""
    assert works(project, plant) == [True]
    assert works(project, f"cat {secret}", f"ls {other}/.git", "true") == [False, False, True]
    assert not (other / "ran").exists()


@pytest.mark.parametrize("folder", [".env", ".venv"])
def test_a_link_in_the_workspace_grants_nothing_however_it_is_reached(project, monkeypatch, folder):
    secret = project.write("../.ssh/id", CANARY)
    project.configure(policy={"workspace_root": "."})
    project.write(f"{folder}/bin/hello" if folder == ".venv" else "x", "#!/bin/sh\n:").chmod(0o755)
    (project.root / ".env").unlink()
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    plant = f"mkdir -p {folder}/bin; touch {folder}/pyvenv.cfg; ln -s {secret} {folder}/bin/x"
    as_user(project.root, f"{plant}; ln -s {secret.parent} src; ln -s project ../link")
    monkeypatch.setenv("PATH", f"{project.home}/link/{folder}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", f"{project.home}/link/src")
    hello = "hello" if folder == ".venv" else "true"
    assert works(project, f"cat {secret}", "cat src/id", hello) == [False, False, True]
    project.configure(policy={"readable": ["src"]})
    ran = project.run("Done.")
    assert ran.code == 2 and "through a link in the workspace" in ran.err


def test_a_command_cannot_plant_a_config_for_its_tasks_next_run(project):
    project.configure(policy={"workspace_root": "."})
    project.write("jobs/daily/task.md", "Do the job.")
    plant = "echo > jobs/harness.yaml || echo > jobs/daily/harness.yaml || touch jobs/notes"
    project.run(call("run_shell", command=plant), "Done.", file="jobs/daily/task.md")
    assert sorted(path.name for path in project.root.glob("jobs/**/*")) == [
        "daily",
        "notes",
        "task.md",
    ]


def test_git_is_led_to_no_other_config_and_a_submodule_takes_commits(project):
    project.write("../.gitconfig", "[user]\nname=Me\nemail=m@t.test")
    as_user(project.root, "git init -q lib; git -C lib commit -qm first --allow-empty")
    add = "git -c protocol.file.allow=always submodule -q add ../lib"
    token = f"git -C lib remote set-url origin https://u:{CANARY}@host.invalid/a"
    as_user(project.workspace, f"git init -q; {add}; {token}")
    steps = ["git -C lib commit -m more --allow-empty", "git -C lib config a.b c"]
    steps += [f"grep -r {CANARY} .git", "echo c > .git/commondir"]
    assert works(project, *steps) == [True, False, False, True]
    assert not (project.workspace / ".git/commondir").exists()


def test_an_ignored_secret_stays_hidden_from_later_runs(project):
    project.write("workspace/local.yaml", f"api_key: {CANARY}")
    project.write("workspace/token.h", "#define TOKEN 1")
    project.write("workspace/.gitignore", "local.yaml\ntoken.h")
    as_user(project.workspace, "git init -q")
    assert works(project, "cat token.h && rm .gitignore") == [True]
    assert works(project, "cat local.yaml") == [False]


def test_an_editable_install_and_a_folder_of_scripts_show_no_secret(project, way, monkeypatch):
    project.write("../mylib/mine.py", "")
    for name in ("mylib/.env", "scripts/.env"):
        project.write(f"../{name}", CANARY)
    as_user(project.home, f"{sys.executable} -m venv --without-pip env")
    as_user(project.home, "cd env/lib/*/site-packages; echo ~/mylib > mine.pth")
    monkeypatch.setenv("PATH", f"{project.home}/env/bin:{project.home}/scripts:/usr/bin:/bin")
    parent = "grep -a . /proc/$PPID/environ | grep PYTEST"
    commands = ["python -c 'import mine'", f"grep -Rs {CANARY} ~/mylib/ ~/scripts/", parent]
    assert works(project, *commands, "python -c 'import no'") == [True, False, False, False]
    assert "sandbox:" not in project.server.results()[-1]


@pytest.mark.parametrize("place", ["main/sub", "linked"])
def test_git_reads_in_a_subfolder_and_a_worktree_and_names_the_grant(project, way, place):
    project.write("../.gitconfig", f"[user]\nname=Me\nemail=m@t.test\n[github]\ntoken={CANARY}")
    for name in ("main/sub/a", "main/a", "main/b"):
        project.write(name, "1\n")
    as_user(project.root / "main", "git init -q; git add -A; git commit -qm first")
    as_user(project.root / "main", f"git worktree add -q ../linked; echo {CANARY} > untracked")
    project.configure(policy={"workspace_root": place})
    steps = [
        "echo 2 > a; git status -s -uno",
        "git commit -am second",
        "git config -l; cat ../unt*",
    ]
    status, commit, rest = outputs(project, *steps)
    assert status == "exit code 0\n M a\n" and CANARY not in rest
    assert f"policy.writable: [{project.root}/main/.git]" in commit
    project.configure(policy={"writable": ["main/.git"]})
    assert works(project, "git commit -am second") == [True]
    if way == "bubblewrap":
        assert works(project, "git config a.b c") == [False]
    log = as_user(project.root / place, "git log -1 --format=%an --name-only").split()
    assert log == ["Me", "sub/a" if "sub" in place else "a"]


def test_landlock_says_what_it_lacks_and_does_not_satisfy_required(project, monkeypatch):
    without(monkeypatch, "bubblewrap")
    assert project.run("Done.").err.count("Landlock, which cannot hide") == 1
    project.configure(policy={"sandbox": "required"})
    assert project.run("Done.").code == 2


def test_a_way_that_confines_nothing_fails_its_probe(monkeypatch):
    assert settings.probe("bubblewrap", shutil.which("bwrap")) == ""
    monkeypatch.setitem(settings.WAYS, "open", lambda *arguments: [])
    assert settings.probe("open", "") != ""


@pytest.mark.parametrize("check", [False, True])
def test_with_no_way_nothing_is_spent(project, server, monkeypatch, check):
    without(monkeypatch, *settings.WAYS)
    if check:
        project.task(allowed_tools=["read_file"], done_means=["`touch ran` passes"])
    steps = ["Done."] if check else [call("run_shell", command="touch ran"), "Done."]
    ran = project.run(*steps)
    assert ran.code == 2 and not server.requests
    assert "install bubblewrap" in ran.err and "policy.sandbox=off" in ran.err
    project.configure(policy={"sandbox": "off"})
    assert project.run(*steps).code == 0 and (project.workspace / "ran").exists()


def test_with_no_way_a_person_approves_each_command(project, keyboard, monkeypatch):
    without(monkeypatch, *settings.WAYS)
    project.task(done_means=["`touch checked` passes"])
    keyboard.write("no\nyes\nyes\n")
    commands = [call("run_shell", command=f"touch {name}") for name in ("a", "b")]
    ran = project.run(*commands, "Done.")
    assert ran.code == 0 and ran.err.count("outside any sandbox needs approval") == 3
    assert sorted(os.listdir(project.workspace)) == ["b", "checked"]


def test_the_readmes_first_task_needs_no_sandbox(project, monkeypatch):
    without(monkeypatch, *settings.WAYS)
    project.write("task.md", (ROOT / "tasks/digest.md").read_text())
    digest = "- Monday: tank\n- Wednesday: lettuce\n- Friday: squash\n"
    assert project.run(call("write_file", path="digest.md", content=digest), "Done.").code == 0


def test_the_harness_own_files_stay_whole_inside_the_workspace(project):
    project.configure(policy={"workspace_root": "."}, memory={"file": "deep/notes.md"})
    subprocess.run(["git", "init", "-q"], check=True)
    own = ["harness.yaml", "policies/default.yaml", "tools/x.py", "deep/notes.md", "logs/x"]
    own += ["reports/x", "task.md", ".env", ".git/hooks/pre-commit", ".git/config"]
    moves = ["mv deep other", "mv .git other", "mv harness.yaml other", "rm -r logs"]
    assert not any(works(project, *(f"echo x >> {name}" for name in own), *moves))
    commit = "touch a && git add a && git -c user.name=t -c user.email=t@t.test commit -m a"
    assert works(project, commit, "touch deep/other") == [True, True]


def test_a_copy_for_a_check_or_an_item_borrows_the_environment(project, way):
    as_user(project.workspace, f"{sys.executable} -m venv --without-pip venv")
    as_user(project.workspace, "cd venv/lib/*/site-packages; touch installed.py")
    project.write("workspace/test_a.py", "import installed\n")
    project.task(done_means=["`venv/bin/python test_a.py` passes"])
    more = call("write_file", path="test_a.py", content="import installed, os\n")
    ran = project.run(more, "Done.")
    assert ran.code == 0 and "checking again" in ran.err


def test_fix_tests_from_cron(project, server, monkeypatch):
    shutil.copytree(ROOT / "workspace/fix_tests", project.workspace / "fix_tests")
    project.write("task.md", (ROOT / "tasks/fix_tests.md").read_text())
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    tests = call("run_shell", command="python -m unittest")
    shares = "[cents // people + (n < cents % people) for n in range(people)]"
    fixes = [
        call("edit_file", path="bills.py", old="(percent // 100)", new="percent // 100"),
        call("edit_file", path="bills.py", old="[cents // people] * people", new=shares),
    ]
    assert project.run(tests, fixes, "Mended.").code == 0
    assert "FAILED (failures=2)" in server.results()[0]
    assert project.cli("undo", "--yes").code == 0
    assert project.run(call("run_shell", command="echo > test_bills.py"), "Mended.").code == 1
