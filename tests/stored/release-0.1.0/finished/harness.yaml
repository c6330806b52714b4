model:
  provider: openai
  name: scripted
  api_base: http://server.invalid/v1
  price: {input_per_million: 10, output_per_million: 100}

budget:
  max_llm_calls: 50
  max_tool_calls: 100
  max_wall_seconds: 900
  max_cost_usd: 5.00

tools:
  read_file: {risk: low}
  write_file: {risk: medium}
  edit_file: {risk: medium}
  run_shell: {risk: high}

policy:
  file: policies/default.yaml
  workspace_root: workspace
  sandbox: "off"

memory:
  file: memory.md
  max_entries: 100
