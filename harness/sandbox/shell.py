"""The one way to run a command line: in a shell, in the sandbox, with only what is allowed."""

import os
import shutil
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from harness.deadline import Deadline
from harness.errors import InputError, ToolError
from harness.files.secrets import Secrets
from harness.sandbox import hints, redirect, toolchains
from harness.sandbox.confinement import Command, Confinement
from harness.sandbox.processes import JOB_VARIABLE, NO_PROMPTS, Finished, Processes
from harness.sandbox.run_temp import RunTemp
from harness.sandbox.sensitive import Withholds
from harness.sandbox.settings import Sandbox
from harness.sandbox.view import View
from harness.shell_words import plain_words
from harness.workspace import Workspace

SYSTEM_FOLDERS = "/bin:/usr/bin:/usr/local/bin"  # The PATH may hold folders that commands write.
LONGEST_ARGUMENT = 100_000  # Linux refuses a single argument of 128 KB.
MAX_ANSWER_CHARS = 10_000_000  # for what the sandbox asks of git
ANSWER_SECONDS = 10


class Shell:
    def __init__(
        self,
        processes: Processes,
        secrets: Secrets,
        sandbox: Sandbox,
        withholds: Withholds | None,
        ask_for_grant: Callable[[str, str], str | None],
    ) -> None:
        """`ask_for_grant(needed, command)` returns why that is not granted, unless it is."""
        self._processes = processes
        self._secrets = secrets
        self._sandbox = sandbox
        self._ask_for_grant = ask_for_grant
        self._withholds = withholds
        self._confinement = self._confinement_in(processes.temp)

    def run(
        self,
        command: str,
        workspace: Workspace,
        deadline: Deadline,
        timeout: float | None,
        *,
        by_model: bool,
        stderr_apart: bool = False,
        env: Mapping[str, str] | None = None,
        log: Path | None = None,
        network: bool = False,
        is_granted: bool = False,
        fresh: bool = False,
    ) -> Finished:
        """Run a command line in the sandbox. Plain words reach the program as a rule read them.

        `env` adds variables. The whole output, redacted, is appended to `log` as it arrives.
        If it needs more than the sandbox allows, a person is asked, unless it `is_granted`.
        A `fresh` command gets a /tmp and a home folder that no other command has used.
        """
        deadline.check()
        needed = None if is_granted else self._sandbox.grant_needed(network)
        if needed and (refusal := self._ask_for_grant(needed, command)):
            raise ToolError(refusal) if by_model else InputError(f"`{command}`: {refusal}")
        whole_env = self._environment(network) | dict(env or {})

        def output_of(question: list[str]) -> str:
            return self._exact_output(question, workspace.root, whole_env, deadline)

        view = None
        with self._processes.cleanup() as cleanup:
            temp, confinement = self._processes.temp, self._confinement
            if fresh:
                temp = RunTemp(self._processes.run_id)
                cleanup.callback(temp.remove)
                confinement = self._confinement_in(temp)
            wrapper: list[str] = []
            if self._sandbox.way:
                confined = Command(command, workspace, whole_env, by_model, network)
                wrapper, view = confinement.around(confined, cleanup, output_of)
            if workspace.original and not self._sandbox.mounts:
                command = redirect.to_the_copy(command, whole_env, workspace, temp, cleanup)
            argv = wrapper + _argv_for(command, temp, confinement)
            finished = self._processes.run(
                argv,
                workspace.root,
                deadline,
                timeout,
                env=whole_env,
                inherit=False,
                stderr_apart=stderr_apart,
                log=log,
                shown_as=self._secrets.redact(command),
            )
        if finished.code is not None and finished.code < 0:
            # Bash lets its last command take its place. Report a signal as a shell would have.
            return replace(finished, code=128 - finished.code)
        if view and finished.code != 0:
            return self._with_hints(finished, command, view, whole_env, stderr_apart)
        return finished

    def _confinement_in(self, temp: RunTemp) -> Confinement:
        return Confinement(self._sandbox, temp, self._secrets.inherited, self._withholds)

    def _environment(self, network: bool) -> dict[str, str]:
        """Only what is allowed, unless the user has turned the sandbox off."""
        env = self._processes.environment()
        if self._sandbox.mode == "off":
            return env
        passed = {*NO_PROMPTS, JOB_VARIABLE, *self._sandbox.pass_env}
        allowed = toolchains.variables(env, network or self._sandbox.network)
        return allowed | {name: env[name] for name in passed & env.keys()}

    def _with_hints(
        self, finished: Finished, command: str, view: View, env: Mapping[str, str], apart: bool
    ) -> Finished:
        withheld = {*self._secrets.inherited, *self._secrets.from_file} - env.keys()
        text = f"{command}\n{finished.output}\n{finished.errors}"
        found = hints.for_a_failure(text, view, self._confinement.home, withheld)
        if not found:
            return finished
        note = self._secrets.redact(f"[sandbox: {'; '.join(found)}]\n")
        if apart:
            return replace(finished, errors=f"{finished.errors.rstrip()} {note}".lstrip())
        return replace(finished, output=f"{finished.output.rstrip()}\n{note}".lstrip())

    def _exact_output(
        self, argv: list[str], cwd: Path, env: Mapping[str, str], deadline: Deadline
    ) -> str:
        finished = self._processes.run(
            argv,
            cwd,
            deadline,
            ANSWER_SECONDS,
            env=env,
            inherit=False,
            stderr_apart=True,
            max_chars=MAX_ANSWER_CHARS,
            redact=False,
        )
        return finished.output


def _argv_for(command: str, temp: RunTemp, confinement: Confinement) -> list[str]:
    source = source_of(command)
    if len(source) > LONGEST_ARGUMENT:
        return [*program(), confinement.inside(temp.file_with(source))]
    return [*program(), "-c", "--", os.fsdecode(source)]


def program() -> list[str]:
    """Return bash where there is one, and otherwise sh."""
    bash = shutil.which("bash", path=SYSTEM_FOLDERS)
    if bash is None:
        return ["/bin/sh"]
    # With -p, bash takes no start-up file, function or option from the environment.
    return [bash, "--norc", "-p"]


def source_of(command: str) -> bytes:
    """Return what the shell is to read. Plain words are quoted, so they stay as a rule saw them."""
    if "\0" in command:
        raise ToolError("a command cannot hold a NUL character")
    words = plain_words(command)
    if words:
        quoted = ["'" + word.replace("'", "'\\''") + "'" for word in words]
        if words[0] == "time":  # In bash this is a keyword, and often there is no such program.
            quoted[0] = "time"
        command = " ".join(quoted)
    try:
        return os.fsencode(command)
    except UnicodeEncodeError:
        raise ToolError("a command must be valid Unicode text") from None
