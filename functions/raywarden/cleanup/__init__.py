"""Claiming a cluster's Redis state, and purging it once nothing needs it.

`decide/step.py` turns a `Snapshot` into one `Step`, `observe/step.py` or `apply/step.py` takes it,
and `reconcile.py` repeats that until the step is to wait. A costly read is a step too, so it is
made only where it is needed.

finalizer_cleanup takes every step, and cleanup_deadline only the first ones, which need no Redis
and no Job. The sweep works the step out from its lists, and sends a revisit unless it is to wait.
`explain` and a dry run print it.

Once the head has gone, a timely cleanup writes three times: the Event, the finalizers and the
claim's deletion. One that was slow, or had no head to wait for, deletes its view too, and a second
or late attempt writes its claim. Replicas take no turns, since a purge can be repeated safely. An
event for a cluster whose thread is at a Redis gets the first steps from another thread, and the
busy one looks again between two claims.
"""
