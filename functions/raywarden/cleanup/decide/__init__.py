"""From a snapshot to the next step, starting in step.py. No I/O."""
