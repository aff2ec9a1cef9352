"""`raywarden run --dry-run --once`: one look at a cluster, with read rights alone."""
