"""GitHub's Copilot CLI. A level is a list of the tools that its model may see."""

import json
import tempfile
from pathlib import Path

from harness.extras.agent_clis.base import AgentCli
from harness.extras.agent_clis.output import Outcome, describe_step, exit_error, json_lines
from harness.extras.agent_clis.turn import Turn

ALWAYS = (
    "--output-format=json",
    "--no-auto-update",
    "--no-ask-user",
    "--no-custom-instructions",
    "--disable-builtin-mcps",
    "--disallow-temp-dir",
    "--deny-tool=write(.git)",
    "--deny-tool=write(**/.git/**)",
)
# Tools are named differently from model to model. An empty list would leave all of them on.
RIGHTS = {
    "no tools": ["--available-tools=none"],
    "read-only": ["--available-tools=view,rg,grep,glob"],
    "edit": ["--available-tools=view,rg,grep,glob,create,edit,apply_patch", "--allow-tool=write"],
}


class Copilot(AgentCli):
    program = "copilot"
    package = "@github/copilot"
    how_to_log_in = "run `copilot login`, or set COPILOT_GITHUB_TOKEN"
    variables = (
        "COPILOT_GITHUB_TOKEN",
        "GH_TOKEN",
        "GITHUB_TOKEN",
        "COPILOT_PROVIDER_BASE_URL",
        "COPILOT_PROVIDER_API_KEY",
        "COPILOT_PROVIDER_BEARER_TOKEN",
    )
    folder_settings = (".github/hooks", ".github/copilot", ".github/mcp.json", ".mcp.json")

    def take_turn(self, turn: Turn) -> Outcome:
        arguments = [*ALWAYS, *RIGHTS[turn.level]]
        if self.config.name:
            arguments.append(f"--model={self.config.name}")
        if self.config.reasoning_effort:
            arguments.append(f"--reasoning-effort={self.config.reasoning_effort}")
        if turn.session:
            arguments.append(f"--resume={turn.session}")
        env = {"COPILOT_ALLOW_ALL": "false"}
        if self.config.api_base:
            env["COPILOT_PROVIDER_BASE_URL"] = self.config.api_base
        with tempfile.TemporaryDirectory() as scratch:
            usage_file = Path(scratch, "usage.json")
            finished = self.launch(turn, [*arguments, f"--usage-output-file={usage_file}"], env)
            outcome = Outcome(tokens=_tokens(usage_file), error=exit_error(finished))

        for event in json_lines(finished.output):
            data = event.get("data", {})
            if event["type"] == "assistant.message":
                outcome.text = data["content"]
            elif event["type"] == "tool.execution_start":
                outcome.steps.append(describe_step(data["toolName"], data.get("arguments")))
            elif event["type"] == "session.error" and finished.code:
                outcome.error = data["message"]
            elif event["type"] == "result":
                outcome.session = event["sessionId"]
        return outcome


def _tokens(usage_file: Path) -> tuple[int, int] | None:
    """Add up the input and the output tokens of all the models that the session used."""
    if not usage_file.exists():
        return None
    input_tokens = 0
    output_tokens = 0
    for model in json.loads(usage_file.read_bytes())["modelMetrics"].values():
        input_tokens += model["usage"]["inputTokens"]
        output_tokens += model["usage"]["outputTokens"]
    return input_tokens, output_tokens
