"""The embedded model: its weights, and the llama.cpp engine that runs them."""
