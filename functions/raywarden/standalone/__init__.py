"""`raywarden run`: the same functions in one process, without Knative."""
