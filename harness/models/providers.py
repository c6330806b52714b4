"""The providers that the harness knows by name, and the class that reaches each."""

# `provider: auto` takes the first of these whose key is set.
HOSTED_DEFAULTS = {
    "openai": "gpt-5.4-mini",
    "anthropic": "claude-haiku-4-5",
    "gemini": "gemini-flash-latest",
    "openrouter": "openai/gpt-5.4-mini",
}
# The class for each provider, as `module:name`.
BACKENDS = {
    "local": "harness.models.local.embedded:Embedded",
    "ollama": "harness.models.ollama:Ollama",
    "ollama_chat": "harness.models.ollama:Ollama",
    "scripted": "harness.models.scripted:ScriptFile",
    "codex": "harness.extras.agent_clis.codex:Codex",
    "copilot": "harness.extras.agent_clis.copilot:Copilot",
    "gemini-cli": "harness.extras.agent_clis.gemini_cli:GeminiCli",
    "opencode": "harness.extras.agent_clis.opencode:OpenCode",
}
# These speak OpenAI's chat protocol, and are reached without litellm. Some need an `api_base`.
DIRECT_ADDRESSES = {
    "openai": "https://api.openai.com/v1",
    "openrouter": "https://openrouter.ai/api/v1",
    "deepseek": "https://api.deepseek.com",
    "groq": "https://api.groq.com/openai/v1",
    "hosted_vllm": None,
    "lm_studio": None,
}
DIRECT_BACKEND = "harness.models.direct:Direct"
LITELLM_BACKEND = "harness.models.through_litellm:ThroughLitellm"  # for any other provider
