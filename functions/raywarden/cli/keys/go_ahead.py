"""A purge Job's wait for a function's word that nobody needs the state."""

import time
from contextlib import suppress
from pathlib import Path

from raywarden.cleanup.model.evidence import GO_AHEAD_LASTS
from raywarden.cli.shared.output import say
from raywarden.platform.redis.errors import RedisFailure
from raywarden.platform.times import parse_time


class GoAhead:
    """The kubelet writes the pod's annotation, which is a time, into `file`."""

    def __init__(self, file: Path, patience: float) -> None:
        self._file, self._give_up_at = file, time.monotonic() + patience
        self._arrived = ("", 0.0)

    def wait(self, _server: object) -> None:
        """For one that is recent, or that arrives meanwhile, whatever the two clocks say."""
        first = self._read()
        if not self._is_recent(first):
            say("Waiting for finalizer_cleanup to confirm that nobody needs the state")
        while (given := self._read()) == first and not self._is_recent(given):
            if time.monotonic() > self._give_up_at:
                raise RedisFailure("finalizer_cleanup did not confirm that nobody needs the state")
            time.sleep(0.05)
        self._arrived = (given, time.monotonic()) if given != first else self._arrived

    def _is_recent(self, given: str) -> bool:
        if given and given == self._arrived[0]:
            return time.monotonic() - self._arrived[1] < GO_AHEAD_LASTS
        return abs(time.time() - (parse_time(given) or 0)) < GO_AHEAD_LASTS

    def _read(self) -> str:
        with suppress(OSError):
            return self._file.read_text()
        return ""
