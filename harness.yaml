# Every key is optional; docs/reference.md lists them all. Paths start at this file's folder.

model:
  # The first of OpenAI, Anthropic, Gemini and OpenRouter whose key is set; else SmolLM3-3B,
  # in this process. To choose, set `provider` and `name`, or pass --model provider/name.
  provider: auto

budget:
  max_llm_calls: 50
  max_tool_calls: 100
  max_wall_seconds: 900
  warn_at_percentage: 80
  # max_cost_usd: 1.00

# Only these are loaded. `risk: high` asks before each call.
tools:
  read_file: {risk: low}
  list_files: {risk: low}
  search_files: {risk: low}
  write_file: {risk: medium}
  edit_file: {risk: medium}
  run_shell: {risk: high}
  web_search: {risk: low}
  summarize: {risk: low}
  ask_user: {risk: low}
  keep_discard: {risk: medium}
  emoji_benchmark: {risk: high}
  emoji_autoresearch: {risk: medium}

policy:
  file: policies/default.yaml
  workspace_root: workspace

memory:
  file: memory.md
  max_entries: 100
