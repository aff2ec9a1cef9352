"""Finding what is out of line, whatever events were lost."""
