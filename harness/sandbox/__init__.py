"""The one sandbox for all that may run a model's code. Read view.py and then confinement.py."""
