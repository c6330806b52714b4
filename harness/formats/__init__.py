"""The files that users write: text goes in, and the core's objects come out."""
