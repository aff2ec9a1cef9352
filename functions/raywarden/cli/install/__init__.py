"""Commands that check an install, or run as a part of one."""
