"""Read what people and models write: task files, criteria, commands, tool files and replies."""
