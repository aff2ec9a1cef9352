"""Commands that run raywarden on this machine."""
