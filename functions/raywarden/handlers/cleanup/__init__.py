"""The life of a claim, shared by finalizer_cleanup, cleanup_deadline and the commands."""
