import sys
from pathlib import Path

from smolagents import LogLevel, OpenAIModel, ToolCallingAgent, tool


@tool
def read_file(path: str) -> str:
    """Read a text file.

    Args:
        path: The file.
    """
    return Path(path).read_text()


url, model, task = sys.argv[1:]
chat = OpenAIModel(model, api_base=url)
print(ToolCallingAgent([read_file], chat, max_steps=1_000, verbosity_level=LogLevel.OFF).run(task))
