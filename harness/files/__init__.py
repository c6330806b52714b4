"""The one way to scan, copy, save and patch a folder, and the record of what a run changed."""
