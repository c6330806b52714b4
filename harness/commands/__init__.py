"""Keeps the commands of an earlier editable install working. The command line is in cli/."""
