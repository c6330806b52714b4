# Blocks every tool that does not declare READ_ONLY, your own and those of MCP servers too.
read_only: true
