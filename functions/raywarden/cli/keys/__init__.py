"""Commands that connect to a Redis themselves."""
