source_files: [value.txt]
metric:
  name: cost
  direction: lower
  collect_command: sh measure.sh
  repeats: 2
