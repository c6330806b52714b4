"""The machine: the workspace, the project folder, processes and the sandbox."""
