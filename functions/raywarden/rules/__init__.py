"""Pure decisions on plain data. Time is an argument, and nothing here does I/O."""
