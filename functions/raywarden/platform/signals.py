"""Ending a long-running command in good order."""

import signal
import threading


def stop_requested() -> threading.Event:
    """From now on, SIGTERM and Ctrl-C only set this event."""
    stopped = threading.Event()
    for each in (signal.SIGTERM, signal.SIGINT):
        # On a thread, since the signal may come while this one holds the event's lock.
        signal.signal(each, lambda *_: threading.Thread(target=stopped.set).start())
    return stopped
