"""Run one errand with a plain Pydantic AI agent."""

from common import JOB, TOOLS, finish
from openai import AsyncOpenAI
from pydantic_ai import Agent, UsageLimits, capture_run_messages
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers.openai import OpenAIProvider

client = AsyncOpenAI(base_url=JOB.url, timeout=JOB.timeout)
# The cap is sent as `max_tokens`, like the others', since some servers ignore its newer name.
profile = OpenAIModelProfile(openai_chat_supports_max_completion_tokens=False)
model = OpenAIChatModel(JOB.model, provider=OpenAIProvider(openai_client=client), profile=profile)
# By default a second bad call would end the run. Here only the limit on model calls does.
agent = Agent(model, tools=TOOLS, model_settings=JOB.settings, retries=JOB.max_calls)
with capture_run_messages() as messages:
    try:
        agent.run_sync(JOB.prompt, usage_limits=UsageLimits(request_limit=JOB.max_calls))
        outcome = "answered"
    except Exception as error:
        outcome = f"{type(error).__name__}: {error}"

replies = [message for message in messages if message.kind == "response"]
tokens = sum(reply.usage.input_tokens + reply.usage.output_tokens for reply in replies)
transcript = [
    f"[{part.part_kind}] "
    + (f"{part.tool_name} {part.args}" if part.part_kind == "tool-call" else str(part.content))
    for message in messages
    for part in message.parts
]
finish(len(replies), tokens, outcome, transcript)
