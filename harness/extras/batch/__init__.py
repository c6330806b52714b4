"""Many runs: tasks, inputs, models and repeats. Read spec.py and then schedule.py."""
