"""Google's Gemini CLI. A level is a policy file; its approval modes are not strict enough."""

import json
import re
import tempfile
from contextlib import suppress
from pathlib import Path

from harness.config import ModelConfig
from harness.errors import InputError
from harness.extras.agent_clis.base import AgentCli, Outcome, Turn, failure, json_lines, step
from harness.util.files import write_atomically
from harness.util.secrets import Secrets

READING = ["read_file", "list_directory", "glob", "grep_search"]
WRITING = ["write_file", "replace"]
ALLOWED = {"no tools": [], "read-only": READING, "edit": [*READING, *WRITING]}
THINKING_TOKENS = {"minimal": 512, "low": 1_024, "medium": 8_192, "high": 24_576}
LOGIN_FILES = ("oauth_creds.json", "google_accounts.json", "gemini-credentials.json", ".env")
NO_LOGIN_CODES = (41, 401 % 256)  # it exits with the HTTP status
KEPT_SETTINGS = ("general", "privacy", "security", "telemetry")
AT_SIGNS = "(For transport, a backslash was put before each at sign above. Leave it out.)"


class GeminiCli(AgentCli):
    program, package = "gemini", "@google/gemini-cli"
    how_to_log_in = "run `gemini` once and sign in, or set GEMINI_API_KEY"
    variables = (
        *("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_APPLICATION_CREDENTIALS"),
        *("GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION", "GOOGLE_GEMINI_BASE_URL"),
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
        arguments += [f"--model={self.config.name}"] if self.config.name else []
        arguments += [f"--resume={turn.session}"] if turn.session else []
        env = {"GEMINI_CLI_NO_RELAUNCH": "true"}
        env |= {"GOOGLE_GEMINI_BASE_URL": self.config.api_base} if self.config.api_base else {}
        if effort := self.config.reasoning_effort:
            env["GEMINI_CLI_HOME"] = str(self._home_with(effort, turn.scope.services.folder))
        with tempfile.TemporaryDirectory() as scratch:
            policy = Path(scratch, "policy.toml")
            policy.write_text(_policy(ALLOWED[turn.level]), encoding="utf-8")
            done = self.launch(turn, [*arguments, f"--policy={policy}"], env)

        outcome = Outcome(error=failure(done))
        for event in json_lines(done.output):
            if event["type"] == "init":
                outcome.session = event["session_id"]
            elif event["type"] == "message" and event["role"] == "assistant":
                outcome.text += event["content"]
            elif event["type"] == "tool_use":
                outcome.text = ""  # what it said before a step is not its answer
                outcome.steps.append(step(event["tool_name"], event.get("parameters")))
            elif event["type"] == "result" and event["status"] != "success":
                outcome.error = event.get("error", {}).get("message") or outcome.error or "failed"
            elif event["type"] == "result":
                read, total = event["stats"]["input_tokens"], event["stats"]["total_tokens"]
                outcome.tokens = read, total - read  # the total includes thinking
        if done.code in NO_LOGIN_CODES:
            outcome.error = f"unauthorized: {outcome.error}"
        return outcome

    def quoted(self, prompt: str) -> str:
        """It would put the file in the place of `@file`, even with every tool denied."""
        escaped = prompt.replace("@", "\\@")
        return super().quoted(prompt if escaped == prompt else f"{escaped}\n\n{AT_SIGNS}")

    def _home_with(self, effort: str, run_folder: Path) -> Path:
        """Effort has no flag, only a setting. The user's file stays as it is: we make a home."""
        theirs = Path(self.secrets.get("GEMINI_CLI_HOME") or Path.home(), ".gemini")
        name = str(self.config.name)
        home = run_folder / "cli" / re.sub(r"\W", "-", f"{name}-{effort}")
        file = theirs / "settings.json"
        text = file.read_text(encoding="utf-8") if file.exists() else "{}"
        comments = r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/'
        settings = json.loads(re.sub(comments, r"\1", text, flags=re.DOTALL))
        settings = {key: settings[key] for key in KEPT_SETTINGS if key in settings}
        thinking: dict[str, object] = {"thinkingLevel": effort.upper()}
        if name.startswith("gemini-2"):
            thinking = {"thinkingBudget": THINKING_TOKENS[effort]}
        config = {"generateContentConfig": {"thinkingConfig": thinking}}
        override = {"match": {"model": name}, "modelConfig": config}
        settings["modelConfigs"] = {"customOverrides": [override]}
        write_atomically(home / ".gemini" / "settings.json", json.dumps(settings).encode())
        for login in LOGIN_FILES:
            if (theirs / login).exists():
                with suppress(FileExistsError):
                    (home / ".gemini" / login).symlink_to(theirs / login)
        return home


def _policy(allowed: list[str]) -> str:
    rules = ['toolName = "*"\ndecision = "deny"\npriority = 997']
    if allowed:
        rules.append(f'toolName = {json.dumps(allowed)}\ndecision = "allow"\npriority = 998')
    return "".join(f"[[rule]]\n{rule}\n" for rule in rules)
