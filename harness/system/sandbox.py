"""Moved to harness/sandbox/settings.py."""

from harness.sandbox.settings import Sandbox

__all__ = ["Sandbox"]
