# Edits and commands run without a question and without --yes, but only in the sandbox.
sandbox: required
rules:
  - {tool: write_file, action: allow}
  - {tool: edit_file, action: allow}
  - {tool: run_shell, action: allow}
