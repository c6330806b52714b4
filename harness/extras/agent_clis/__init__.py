"""Codex, Copilot, Gemini CLI and OpenCode, each used as a model."""
