"""All help for small models. `adapter.py` shapes each request, and `turns.py` each turn."""
