"""Python programs: the flow is code, the work is the models'."""
