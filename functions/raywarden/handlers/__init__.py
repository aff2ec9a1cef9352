"""One handler per function: gather, decide, act."""
