# The errands as a batch. docs/measurements.md has the command.
model: {small: true, temperature: 0, max_tokens: 400, timeout_seconds: 3600}
budget: {max_llm_calls: 12, max_wall_seconds: 3600}
policy: {readable: [checks.py]}  # Every errand's check imports it.
tools:
  read_file:
  write_file:
  edit_file:
  list_files:
  search_files:
  run_shell:
