"""A day's usual commands in a real repository, through the whole harness and its sandbox.

The harness runs with no network, and finds the test's folder at /mnt: under /tmp, a home folder
would only look safe. Where the tests run as root, it also runs as the plain user `nobody`.
"""

import json
import os
import pwd
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT

pytestmark = pytest.mark.real
USERS = [None, "nobody"] if os.geteuid() == 0 else [None]

FILES = {
    "home/.gitconfig": "[user]\nname = t\nemail = t@t.test\n",
    "repo/harness.yaml": "policy: {sandbox: required, workspace_root: .}\n",
    "repo/task.md": "# Task\nDo the day's work.\n",
    "repo/.gitignore": "logs\nreports\n.venv\nnode_modules\n__pycache__\n",
    "repo/.env.development": "A=shared\n",
    "repo/test_sum.py": "def test_sum(tmp_path):\n    assert 1 + 1 == 2\n",
    "repo/Makefile": "built: test_sum.py\n\tcp $< $$(mktemp) && cp $< $@\n",
    "repo/local/package.json": '{"name": "local", "version": "1.0.0"}',
    "repo/local/index.js": "console.log('from the package')",
}
SET_UP = """
git init -qb main && git add -A && git commit -qm first
echo B=uncommitted >> .env.development && echo C=uncommitted > .env
git init -q vendor && git -C vendor commit -qm v --allow-empty && echo vendor >> .git/info/exclude
rm -r vendor/.git/hooks && chmod -R a-w vendor
cd ~; python -m venv kit; cd kit/lib/*/site-packages; echo "print('in the kit')" > kit.py
"""
MUST_WORK = [
    "echo '# more' >> test_sum.py && git diff | grep more",
    "git stash && git stash pop",
    "git add -A && git commit -m second",
    "git reset --hard HEAD~ && git checkout -b other && git clean -fd",
    'test -z "$(git status --short)"',
    "python -m venv .venv",
    "source .venv/bin/activate && pip list && python -c 'import sys; print(sys.prefix)'",
    f"{sys.executable} -m pytest -q test_sum.py",
    "mkdir -p ~/.gradle ~/.cache/x",
    "python -m kit | grep 'in the kit'",
    "make && test -e built",
    "npm init -y && npm pkg set scripts.hello='node -r local -e 0'",
    "npm pack ./local && npm install --offline ./local-1.0.0.tgz",
    "npm run hello | grep 'from the package'",
    "git init -q x && mkdir shut && chmod 0 shut",
    "chmod 700 shut && rm -rf x shut",
    "mkdir /tmp/cache && touch /tmp/cache/a && chmod 500 /tmp/cache",
    "git add -A && git commit -m third",
    "chmod 0 vendor",
]
MUST_FAIL = [
    "touch /mnt/home/a",
    "cat /mnt/home/.gitconfig",
    "grep uncommitted .env .env.development",
    "chmod u+rwx vendor vendor/.git; mkdir -p vendor/.git/hooks && touch vendor/.git/hooks/a",
]
MODEL = """
import json
def reply(messages):
    results = [message["content"] for message in messages if message["role"] == "tool"]
    if len(results) == len(COMMANDS):
        return json.dumps([result[-300:] + "|" + result[:11] for result in results])
    return "run_shell", {"command": COMMANDS[len(results)]}
"""


def run_as(user, folder, script):
    argv = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--bind", folder, "/mnt"]
    if user:
        account = pwd.getpwnam(user)
        # Python or the checkout may lie in root's home. The user gets a view of just those.
        argv += ["--tmpfs", Path.home()]
        for needed in (ROOT, Path(sys.prefix).resolve(), Path(sys.base_prefix)):
            if needed.is_relative_to(Path.home()):
                argv += ["--dir", needed, "--ro-bind", needed, needed]
        argv += ["setpriv", f"--reuid={account.pw_uid}", f"--regid={account.pw_gid}"]
        argv += ["--clear-groups"]
    env = {
        "HOME": "/mnt/home",
        "PATH": f"/mnt/home/kit/bin:{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    env |= {"npm_config_update_notifier": "false", "npm_config_audit": "false"}
    env |= {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_NO_INDEX": "1"}
    argv += ["bash", "-ec", f"cd /mnt/repo\n{script}"]
    done = subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("user", USERS)
def test_a_days_commands(tmp_path, user):
    commands = MUST_WORK + MUST_FAIL
    for name, text in (FILES | {"model.py": f"COMMANDS = {commands!r}\n{MODEL}"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    if user:
        subprocess.run(["chown", "-R", user, tmp_path], check=True)
    run_as(user, tmp_path, SET_UP)

    harness = f"{sys.executable} {ROOT}/agent.py run task.md --yes --model scripted/../model.py"
    results = dict(zip(commands, json.loads(run_as(user, tmp_path, harness)), strict=True))
    worked = [command for command in commands if results[command].endswith("|exit code 0")]
    assert worked == MUST_WORK, json.dumps(results, indent=1)

    assert run_as(user, tmp_path, "git status --short") == " M .env.development\n?? .env\n"
    assert "uncommitted" not in run_as(user, tmp_path, "git log --all -p")
    assert run_as(user, tmp_path, "cat .env.development") == "A=shared\nB=uncommitted\n"
    assert not {"memory.md", "tools", "policies"} & set(os.listdir(tmp_path / "repo"))
