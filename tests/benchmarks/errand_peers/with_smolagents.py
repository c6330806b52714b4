"""Run one errand with smolagents' ToolCallingAgent and its default prompts."""

from common import JOB, TOOLS, finish
from smolagents import ChatMessage, LogLevel, OpenAIModel, ToolCallingAgent, tool

usages = []


class CountedModel(OpenAIModel):
    """Keeps the usage of every reply, so that it is known even when the agent raises."""

    def generate(self, *arguments, **named):
        reply = super().generate(*arguments, **named)
        usages.append(reply.token_usage)
        return reply


client = {"timeout": JOB.timeout}
model = CountedModel(JOB.model, api_base=JOB.url, client_kwargs=client, **JOB.settings)
tools = [tool(function) for function in TOOLS]
agent = ToolCallingAgent(tools, model, max_steps=JOB.max_calls, verbosity_level=LogLevel.OFF)
# Out of steps, it would ask for a closing answer. That call is over the limit and changes no file.
agent.provide_final_answer = lambda task: ChatMessage("assistant", "(out of model calls)")
try:
    outcome = agent.run(JOB.prompt, return_full_result=True).state
except Exception as error:
    outcome = f"{type(error).__name__}: {error}"

transcript = [
    f"[{message.role.value}] {message.content[0]['text']}"
    for message in agent.write_memory_to_messages()
]
finish(len(usages), sum(usage.total_tokens for usage in usages), outcome, transcript)
