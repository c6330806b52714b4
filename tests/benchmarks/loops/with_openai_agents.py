import sys
from pathlib import Path

from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI


@function_tool
def read_file(path: str) -> str:
    """Read a text file."""
    return Path(path).read_text()


url, model, task = sys.argv[1:]
set_tracing_disabled(True)
chat = OpenAIChatCompletionsModel(model, AsyncOpenAI(base_url=url))
agent = Agent(name="reader", model=chat, tools=[read_file])
print(Runner.run_sync(agent, task, max_turns=1_000).final_output)
