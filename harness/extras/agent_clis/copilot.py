"""GitHub's Copilot CLI. A level is a list of the tools that its model may see."""

import json
import tempfile
from pathlib import Path

from harness.extras.agent_clis.base import AgentCli, Outcome, Turn, failure, json_lines, step

ALWAYS = (
    *("--output-format=json", "--no-auto-update", "--no-ask-user", "--no-custom-instructions"),
    *("--disable-builtin-mcps", "--disallow-temp-dir"),
    *("--deny-tool=write(.git)", "--deny-tool=write(**/.git/**)"),
)
# Tools are named differently from model to model. An empty list would leave all of them on.
RIGHTS = {
    "no tools": ["--available-tools=none"],
    "read-only": ["--available-tools=view,rg,grep,glob"],
    "edit": ["--available-tools=view,rg,grep,glob,create,edit,apply_patch", "--allow-tool=write"],
}


class Copilot(AgentCli):
    program, package = "copilot", "@github/copilot"
    how_to_log_in = "run `copilot login`, or set COPILOT_GITHUB_TOKEN"
    variables = (
        *("COPILOT_GITHUB_TOKEN", "GH_TOKEN", "GITHUB_TOKEN"),
        *("COPILOT_PROVIDER_BASE_URL", "COPILOT_PROVIDER_API_KEY", "COPILOT_PROVIDER_BEARER_TOKEN"),
    )
    folder_settings = (".github/hooks", ".github/copilot", ".github/mcp.json", ".mcp.json")

    def take_turn(self, turn: Turn) -> Outcome:
        config = self.config
        options = {"model": config.name, "reasoning-effort": config.reasoning_effort}
        options["resume"] = turn.session
        arguments = [*ALWAYS, *RIGHTS[turn.level]]
        arguments += [f"--{name}={value}" for name, value in options.items() if value]
        env = {"COPILOT_ALLOW_ALL": "false"}
        env |= {"COPILOT_PROVIDER_BASE_URL": config.api_base} if config.api_base else {}
        with tempfile.TemporaryDirectory() as scratch:
            usage = Path(scratch, "usage.json")
            done = self.launch(turn, [*arguments, f"--usage-output-file={usage}"], env)
            outcome = Outcome(tokens=_tokens(usage), error=failure(done))

        for event in json_lines(done.output):
            data = event.get("data", {})
            if event["type"] == "assistant.message":
                outcome.text = data["content"]
            elif event["type"] == "tool.execution_start":
                outcome.steps.append(step(data["toolName"], data.get("arguments")))
            elif event["type"] == "session.error" and done.code:
                outcome.error = data["message"]
            elif event["type"] == "result":
                outcome.session = event["sessionId"]
        return outcome


def _tokens(file: Path) -> tuple[int, int] | None:
    if not file.exists():
        return None
    used = [model["usage"] for model in json.loads(file.read_bytes())["modelMetrics"].values()]
    return sum(one["inputTokens"] for one in used), sum(one["outputTokens"] for one in used)
