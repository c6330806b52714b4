# docs/reference.md lists the keys.
eara_version: "2.0"
project: wordstats
strictness: normal
mode: loop

source_files: [wordstats.py]

metric:
  name: milliseconds
  direction: lower
  collect_command: python bench.py
  holdout_command: python bench.py 7919 3000  # another text, which no model is shown
  timeout_seconds: 60

gates:
  test:
    command: python -m unittest test_wordstats
    timeout_seconds: 60

loop:
  termination:
    max_iterations: 10
    plateau: 5
