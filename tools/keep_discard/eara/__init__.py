"""The file eara.yaml: its keys, and how they become the loop's settings. setup.py is the way in."""
