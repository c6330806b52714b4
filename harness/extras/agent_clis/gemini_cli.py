"""Google's Gemini CLI. A level is a policy file; its approval modes are not strict enough."""

import json
import re
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.extras.agent_clis.base import AgentCli
from harness.extras.agent_clis.output import Outcome, describe_step, exit_error, json_lines
from harness.extras.agent_clis.turn import Turn
from harness.files.secrets import Secrets
from harness.files.writing import write_atomically
from harness.formats.config import ModelConfig
from harness.sandbox.processes import Finished

READING = ["read_file", "list_directory", "glob", "grep_search"]
WRITING = ["write_file", "replace"]
ALLOWED = {"no tools": [], "read-only": READING, "edit": [*READING, *WRITING]}
THINKING_TOKENS = {"minimal": 512, "low": 1_024, "medium": 8_192, "high": 24_576}
LOGIN_FILES = ("oauth_creds.json", "google_accounts.json", "gemini-credentials.json", ".env")
NO_LOGIN_CODES = (41, 401 % 256)  # It may exit with the HTTP status, cut to one byte.
KEPT_SETTINGS = ("general", "privacy", "security", "telemetry")
AT_SIGNS = "(For transport, a backslash was put before each at sign above. Leave it out.)"
# This matches a comment in its settings, or a string (group 1), in which `//` is only text.
_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)


class GeminiCli(AgentCli):
    program = "gemini"
    package = "@google/gemini-cli"
    how_to_log_in = "run `gemini` once and sign in, or set GEMINI_API_KEY"
    variables = (
        "GEMINI_API_KEY",
        "GOOGLE_API_KEY",
        "GOOGLE_APPLICATION_CREDENTIALS",
        "GOOGLE_CLOUD_PROJECT",
        "GOOGLE_CLOUD_LOCATION",
        "GOOGLE_GEMINI_BASE_URL",
    )
    folder_settings = (".gemini",)
    counts_whole_session = False

    def __init__(self, config: ModelConfig, secrets: Secrets) -> None:
        super().__init__(config, secrets)
        effort = config.reasoning_effort
        if effort and (effort not in THINKING_TOKENS or not config.name):
            raise InputError(
                f"model: for {self.label}, reasoning_effort is one of"
                f" {', '.join(THINKING_TOKENS)}, and needs a model's name"
            )

    def take_turn(self, turn: Turn) -> Outcome:
        arguments = ["--skip-trust", "--output-format=stream-json", "--approval-mode=default"]
        arguments += ["--extensions=none", "--allowed-mcp-server-names=none"]
        if self.config.name:
            arguments.append(f"--model={self.config.name}")
        if turn.session:
            arguments.append(f"--resume={turn.session}")
        env = {"GEMINI_CLI_NO_RELAUNCH": "true"}
        if self.config.api_base:
            env["GOOGLE_GEMINI_BASE_URL"] = self.config.api_base
        if self.config.reasoning_effort:
            home = self._make_home(self.config.reasoning_effort, turn.scope.services.folder)
            env["GEMINI_CLI_HOME"] = str(home)
        with tempfile.TemporaryDirectory() as scratch:
            policy = Path(scratch, "policy.toml")
            policy.write_text(_policy(ALLOWED[turn.level]), encoding="utf-8")
            finished = self.launch(turn, [*arguments, f"--policy={policy}"], env)
        return _read_outcome(finished)

    def quoted(self, prompt: str) -> str:
        """Escape each `@`, or it would replace `@file` with that file, even with no tools."""
        if "@" in prompt:
            escaped = prompt.replace("@", "\\@")
            prompt = f"{escaped}\n\n{AT_SIGNS}"
        return super().quoted(prompt)

    def _make_home(self, effort: str, run_folder: Path) -> Path:
        """Make a home folder whose settings ask for this effort, and link the user's login in.

        Effort has no flag, only a setting, and the user's own settings must stay as they are.
        """
        users_folder = Path(self.secrets.get("GEMINI_CLI_HOME") or Path.home(), ".gemini")
        model = str(self.config.name)
        home = run_folder / "cli" / re.sub(r"\W", "-", f"{model}-{effort}")
        settings = _kept_settings(users_folder / "settings.json")
        settings["modelConfigs"] = {"customOverrides": [_effort_override(model, effort)]}
        write_atomically(home / ".gemini" / "settings.json", json.dumps(settings).encode())
        for name in LOGIN_FILES:
            if (users_folder / name).exists():
                with suppress(FileExistsError):
                    (home / ".gemini" / name).symlink_to(users_folder / name)
        return home


def _kept_settings(file: Path) -> dict[str, Any]:
    if not file.exists():
        return {}
    without_comments = _STRING_OR_COMMENT.sub(r"\1", file.read_text(encoding="utf-8"))
    settings = json.loads(without_comments)
    return {key: settings[key] for key in KEPT_SETTINGS if key in settings}


def _effort_override(model: str, effort: str) -> dict[str, Any]:
    thinking: dict[str, object] = {"thinkingLevel": effort.upper()}
    if model.startswith("gemini-2"):
        thinking = {"thinkingBudget": THINKING_TOKENS[effort]}
    config = {"generateContentConfig": {"thinkingConfig": thinking}}
    return {"match": {"model": model}, "modelConfig": config}


def _read_outcome(finished: Finished) -> Outcome:
    outcome = Outcome(error=exit_error(finished))
    for event in json_lines(finished.output):
        if event["type"] == "init":
            outcome.session = event["session_id"]
        elif event["type"] == "message" and event["role"] == "assistant":
            outcome.text += event["content"]
        elif event["type"] == "tool_use":
            outcome.text = ""  # What it said before a step is not its answer.
            outcome.steps.append(describe_step(event["tool_name"], event.get("parameters")))
        elif event["type"] == "result" and event["status"] != "success":
            outcome.error = event.get("error", {}).get("message") or outcome.error or "failed"
        elif event["type"] == "result":
            # Take the output from the total, because that includes thinking.
            input_tokens = event["stats"]["input_tokens"]
            outcome.tokens = (input_tokens, event["stats"]["total_tokens"] - input_tokens)
    if finished.code in NO_LOGIN_CODES:
        outcome.error = f"unauthorized: {outcome.error}"
    return outcome


def _policy(allowed: list[str]) -> str:
    """Write a policy that denies every tool and, with a higher priority, allows these."""
    rules = ['toolName = "*"\ndecision = "deny"\npriority = 997']
    if allowed:
        rules.append(f'toolName = {json.dumps(allowed)}\ndecision = "allow"\npriority = 998')
    return "".join(f"[[rule]]\n{rule}\n" for rule in rules)
