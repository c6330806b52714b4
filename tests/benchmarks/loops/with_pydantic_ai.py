import sys
from pathlib import Path

from pydantic_ai import Agent, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


def read_file(path: str) -> str:
    """Read a text file."""
    return Path(path).read_text()


url, model, task = sys.argv[1:]
agent = Agent(OpenAIChatModel(model, provider=OpenAIProvider(base_url=url)), tools=[read_file])
print(agent.run_sync(task, usage_limits=UsageLimits(request_limit=1_000)).output)
