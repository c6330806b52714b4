"""`python -m harness` is the same as `python agent.py`."""

from harness.cli.main import main

main()
