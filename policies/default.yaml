# Reading is free, and changing a file asks first. So does run_shell, by its high risk.
require_approval:
  - write_file
  - edit_file
