"""All help for small models. `adapter.py` is the way in."""
