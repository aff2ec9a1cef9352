"""Reading the files that commands are given."""

import io
import os
from contextlib import suppress
from typing import IO

from raywarden.platform.bounds import MIB, TooLong


def read_at_most(file: IO[bytes], limit: int) -> bytes:
    """Raises `TooLong` unread for a file, and as soon as it shows for a pipe."""
    with suppress(OSError):
        if os.fstat(file.fileno()).st_size > limit:
            raise TooLong(limit)
    content = io.BytesIO()
    while chunk := file.read(MIB):
        content.write(chunk)
        if content.tell() > limit:
            raise TooLong(limit)
    return content.getvalue()
