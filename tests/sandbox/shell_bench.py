"""Commands run straight through `Shell`, in a workspace that the test made."""

import os
import subprocess
import uuid

from conftest import KEY

from harness.deadline import Clock, Deadline
from harness.errors import Halt
from harness.files.secrets import Secrets
from harness.sandbox.processes import Processes
from harness.sandbox.settings import Sandbox
from harness.sandbox.shell import Shell
from harness.workspace import Workspace


class Bench:
    def __init__(self, root, mode="required", **settings):
        root.mkdir(parents=True, exist_ok=True)
        self.root, self.workspace, self.id = root, Workspace(root), uuid.uuid4().hex
        self.env = {"PATH": os.environ["PATH"], "HOME": str(root.parent / "home")}
        for role in ("AUTHOR", "COMMITTER"):
            self.env |= {f"GIT_{role}_NAME": "t", f"GIT_{role}_EMAIL": "t@t.test"}
        sandbox = Sandbox(mode, **settings)
        if mode != "off":
            sandbox = sandbox.with_a_way(self.env["PATH"], root)
        secrets = Secrets(self.env | {"MY_KEY": KEY})
        self.processes = Processes(self.id, secrets, sandbox)
        self._shell = Shell(self.processes, secrets, sandbox, None, lambda *_: "nobody is there")
        self.deadline = Deadline(Clock(), None, Halt("budget", "late"))

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.processes.end_all()

    def shell(self, command, timeout=60, **more):
        return self._shell.run(
            command, self.workspace, self.deadline, timeout, by_model=True, **more
        )

    def output(self, command, **more):
        """The command must work."""
        finished = self.shell(command, **more)
        assert finished.code == 0, finished.output
        return finished.output

    def fails(self, command, **more):
        return self.shell(command, **more).code != 0

    def as_user(self, command):
        """What the user does in a terminal, with no harness."""
        argv = ["bash", "-ec", command]
        return subprocess.check_output(argv, cwd=self.root, env=self.env, text=True)

    def names(self):
        return sorted(os.listdir(self.root))
