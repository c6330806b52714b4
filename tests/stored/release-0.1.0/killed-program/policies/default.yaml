require_approval: [write_file, edit_file]
rules:
  - {tool: "*", action: deny, path: "*.pem"}
