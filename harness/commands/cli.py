"""The entry points, where the `agent-harness` and `auto-run` of release 0.1.0 look for them."""

from harness.cli.main import auto_run, main

__all__ = ["auto_run", "main"]
