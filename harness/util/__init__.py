"""Small helpers that know nothing of a run: text, files, time and keys."""
