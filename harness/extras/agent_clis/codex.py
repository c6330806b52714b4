"""OpenAI's Codex CLI. It reads by running commands, so its own sandbox sets the bounds."""

import json
import re
import tomllib
from pathlib import Path
from typing import Any

from harness.events import of_type
from harness.extras.agent_clis.base import AgentCli
from harness.extras.agent_clis.output import Outcome, describe_step, exit_error, json_lines
from harness.extras.agent_clis.turn import Turn
from harness.sandbox.processes import Finished

# These features act outside its sandbox, or would wait for an unreachable server for ever.
ALWAYS_OFF = (
    "apps",
    "plugins",
    "hooks",
    "browser_use",
    "computer_use",
    "image_generation",
    "view_image",
    "multi_agent",
    "goals",
    "sleep_tool",
    "model_catalog_lookup",
    "shell_snapshot",
    "unbounded_connection_retries",
)
SHELL = ("shell_tool", "unified_exec")
TESTED_VERSION = "0.177.3"
# This is how another version refuses a switch of ours. Without it, its rights would be unknown.
_UNKNOWN_SWITCH = re.compile("Unknown feature flag|unknown configuration field|unexpected argument")


class Codex(AgentCli):
    program = "codex"
    package = "@openai/codex"
    how_to_log_in = "run `codex login`, or set CODEX_API_KEY"
    variables = ("CODEX_API_KEY", "CODEX_HOME")
    folder_settings = (".codex/config.toml",)
    also_uses = ("run_shell",)

    def take_turn(self, turn: Turn) -> Outcome:
        arguments = ["exec", "--json", "--skip-git-repo-check", "--ignore-rules"]
        if self.config.name:
            arguments.append(f"--model={self.config.name}")
        features_off = list(ALWAYS_OFF)
        if turn.level == "no tools":
            features_off += SHELL
        for feature in features_off:
            arguments += ["--disable", feature]
        for key, value in self._settings(turn).items():
            arguments += ["-c", f"{key}={_toml(value)}"]
        if turn.session:
            arguments += ["resume", turn.session]
        arguments.append("-")  # This makes it read the prompt from stdin.
        outcome = _read_outcome(self.launch(turn, arguments, {}))
        if outcome.error and _UNKNOWN_SWITCH.search(outcome.error):
            outcome.error = (
                f"this version of Codex lacks a switch that limits its rights; {TESTED_VERSION} has"
                f" them all, so run `npm install -g {self.package}@{TESTED_VERSION}`"
                f" ({outcome.error})"
            )
        return outcome

    def _settings(self, turn: Turn) -> dict[str, Any]:
        settings: dict[str, Any] = {
            "approval_policy": "never",  # What the sandbox refuses stays refused.
            "default_permissions": "agent-harness",
            "permissions.agent-harness.filesystem": self._file_permissions(turn),
            "shell_environment_policy.inherit": "core",  # Its commands do not get its key.
            "web_search": "disabled",
            "agents.enabled": False,
        }
        servers = self._users_config().get("mcp_servers")
        if servers:
            settings["mcp_servers"] = {name: {"enabled": False} for name in servers}
        if turn.level == "no tools":
            settings["project_doc_max_bytes"] = 0
        if self.config.reasoning_effort:
            settings["model_reasoning_effort"] = self.config.reasoning_effort
        if self.config.api_base:
            provider = {"name": "api_base", "base_url": self.config.api_base}
            if self.secrets.get("CODEX_API_KEY"):
                provider["env_key"] = "CODEX_API_KEY"
            settings["model_provider"] = "api_base"
            settings["model_providers.api_base"] = provider
        return settings

    def _file_permissions(self, turn: Turn) -> dict[str, str]:
        """List what it may reach. Its own read-only mode would expose the whole disk, .env too."""
        permissions = {
            ":minimal": "read",
            str(self._installation()): "read",  # It starts itself again inside the sandbox.
            str(turn.folder): "read",
        }
        if turn.level == "edit":
            permissions[str(turn.folder)] = "write"
            for git_folder in turn.folder.rglob(".git"):
                permissions[str(git_folder)] = "read"
        return permissions

    def _installation(self) -> Path:
        """Return the program or, since npm spreads it over several packages, their folder."""
        program = Path(self.executable()).resolve()
        for folder in program.parents:
            if folder.name == "@openai":
                return folder
        return program

    def environment(self) -> dict[str, str]:
        """Add the key of the provider that the user's own config chooses."""
        env = super().environment()
        config = self._users_config()
        provider = config.get("model_providers", {}).get(config.get("model_provider"), {})
        key_name = provider.get("env_key", "")
        key = self.secrets.get(key_name)
        if key:
            env[key_name] = key
        return env

    def _users_config(self) -> dict[str, Any]:
        home = Path(self.secrets.get("CODEX_HOME") or Path.home() / ".codex")
        try:
            return tomllib.loads((home / "config.toml").read_text(encoding="utf-8"))
        except (OSError, ValueError):  # Codex itself will say what is wrong with the file.
            return {}


def _read_outcome(finished: Finished) -> Outcome:
    events = json_lines(finished.output)
    outcome = Outcome(error=exit_error(finished))
    for event in events:
        if event["type"] == "thread.started":
            outcome.session = event["thread_id"]
        elif event["type"] == "turn.completed":
            outcome.tokens = (event["usage"]["input_tokens"], event["usage"]["output_tokens"])
        elif event["type"] == "turn.failed":
            outcome.error = event["error"]["message"]
    for event in of_type(events, "item.completed"):
        item = event["item"]
        if item["type"] == "agent_message":
            outcome.text = item["text"]
        elif item["type"] not in ("reasoning", "error"):  # An error item is only a warning.
            paths = " ".join(change["path"] for change in item.get("changes", []))
            outcome.steps.append(describe_step(item["type"], paths or item))
    return outcome


def _toml(value: Any) -> str:
    """Write a value as inline TOML, which differs from JSON only in its tables."""
    if isinstance(value, dict):
        pairs = [f"{_toml(key)} = {_toml(item)}" for key, item in value.items()]
        return "{" + ", ".join(pairs) + "}"
    return json.dumps(value, ensure_ascii=False)
