"""Every read. Nothing here, or in what it imports, writes."""
