"""OpenAI's Codex CLI. It reads by running commands, so its own sandbox sets the bounds."""

import json
import shutil
import tomllib
from pathlib import Path
from typing import Any

from harness.extras.agent_clis.base import AgentCli, Outcome, Turn, failure, json_lines, step
from harness.util.events import Event, of_type

# These act outside its sandbox, or would wait for an unreachable server for ever.
ALWAYS_OFF = (
    *("apps", "plugins", "hooks", "browser_use", "computer_use", "image_generation", "view_image"),
    *("multi_agent", "goals", "sleep_tool", "model_catalog_lookup", "shell_snapshot"),
    "unbounded_connection_retries",
)
SHELL = ("shell_tool", "unified_exec")


class Codex(AgentCli):
    program, package = "codex", "@openai/codex"
    how_to_log_in = "run `codex login`, or set CODEX_API_KEY"
    variables = ("CODEX_API_KEY", "CODEX_HOME")
    folder_settings = (".codex/config.toml",)
    also_uses = ("run_shell",)

    def take_turn(self, turn: Turn) -> Outcome:
        arguments = ["exec", "--json", "--skip-git-repo-check", "--ignore-rules"]
        arguments += [f"--model={self.config.name}"] if self.config.name else []
        for feature in (*ALWAYS_OFF, *(SHELL if turn.level == "no tools" else ())):
            arguments += ["--disable", feature]
        for key, value in self._settings(turn).items():
            arguments += ["-c", f"{key}={_toml(value)}"]
        arguments += ["resume", turn.session] if turn.session else []
        done = self.launch(turn, [*arguments, "-"], {})

        events, outcome = json_lines(done.output), Outcome(error=failure(done))
        for event in events:
            if event["type"] == "thread.started":
                outcome.session = event["thread_id"]
            elif event["type"] == "turn.completed":
                outcome.tokens = event["usage"]["input_tokens"], event["usage"]["output_tokens"]
            elif event["type"] == "turn.failed":
                outcome.error = event["error"]["message"]
        for item in (event["item"] for event in of_type(events, "item.completed")):
            if item["type"] == "agent_message":
                outcome.text = item["text"]
            elif item["type"] not in ("reasoning", "error"):  # such an error is only a warning
                paths = " ".join(change["path"] for change in item.get("changes", []))
                outcome.steps.append(step(item["type"], paths or item))
        return outcome

    def _settings(self, turn: Turn) -> dict[str, Any]:
        settings: dict[str, Any] = {
            "approval_policy": "never",  # what the sandbox refuses stays refused
            "default_permissions": "agent-harness",
            "permissions.agent-harness.filesystem": self._reach(turn),
            "shell_environment_policy.inherit": "core",  # commands do not get its key
            "web_search": "disabled",
            "agents.enabled": False,
        }
        if servers := self._users_config().get("mcp_servers"):
            settings["mcp_servers"] = {name: {"enabled": False} for name in servers}
        if turn.level == "no tools":
            settings["project_doc_max_bytes"] = 0
        if self.config.reasoning_effort:
            settings["model_reasoning_effort"] = self.config.reasoning_effort
        if self.config.api_base:
            key = {"env_key": "CODEX_API_KEY"} if self.secrets.get("CODEX_API_KEY") else {}
            provider = {"name": "api_base", "base_url": self.config.api_base, **key}
            settings |= {"model_provider": "api_base", "model_providers.api_base": provider}
        return settings

    def _reach(self, turn: Turn) -> dict[str, str]:
        """Its ready-made read-only mode would read the whole disk, our .env included."""
        program = Path(shutil.which(self.program) or self.program).resolve()
        # It starts itself again inside the sandbox; from npm, that is a package next door.
        itself = next((path for path in program.parents if path.name == "@openai"), program)
        reach = {":minimal": "read", str(itself): "read", str(turn.folder): "read"}
        if turn.level == "edit":
            reach[str(turn.folder)] = "write"
            reach |= {str(path): "read" for path in turn.folder.rglob(".git")}
        return reach

    def environment(self) -> dict[str, str]:
        """Also the key of the provider that the user's own config chooses."""
        config = self._users_config()
        provider = config.get("model_providers", {}).get(config.get("model_provider"), {})
        name = provider.get("env_key", "")
        return super().environment() | ({name: key} if (key := self.secrets.get(name)) else {})

    def _users_config(self) -> Event:
        home = Path(self.secrets.get("CODEX_HOME") or Path.home() / ".codex")
        try:
            return tomllib.loads((home / "config.toml").read_text(encoding="utf-8"))
        except (OSError, ValueError):  # Codex says what is wrong with it
            return {}


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(k)} = {_toml(v)}" for k, v in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)
