# For tasks/emoji_autoresearch.md. Its mutator edits a throwaway copy of three files, so a night's
# run need not stop to ask.
rules:
  - {tool: write_file, action: allow}
  - {tool: edit_file, action: allow}
