"""The memory that all threads together may spend on large inputs.

What is taken is given back when the innermost `scope` ends. Outside one nothing is counted: a
command has one input at a time.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from raywarden.platform.bounds import MIB
from raywarden.platform.errors import Unavailable

_PATIENCE = 5
# The other threads stay free for small inputs and health checks.
_waiting = threading.BoundedSemaphore(8)
_scope: ContextVar[ExitStack | None] = ContextVar("budget", default=None)

_M_MMAP_THRESHOLD = -3
_WORTH_TRIMMING = 4 * MIB


class Overloaded(Unavailable):
    """Other large inputs are being handled. The same one will do later."""


@contextmanager
def scope() -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(_scope.reset, _scope.set(stack))
        yield


class Budget:
    """Up to `free` bytes are not counted, so that ordinary work never waits for a large input."""

    def __init__(self, what: str, size: int, *, free: int = MIB) -> None:
        self._what, self._size, self.free = what, size, free
        self._held: dict[int, int] = {}
        self._changed = threading.Condition()

    def take(self, amount: int) -> None:
        """More than the whole budget is granted to a thread that has it to itself."""
        stack, thread = _scope.get(), threading.get_ident()
        if amount <= self.free or stack is None:
            return

        def fits() -> bool:
            return self._held.keys() <= {thread} or sum(self._held.values()) + amount <= self._size

        with self._changed:
            if not (fits() or self._wait_until(fits)):
                raise Overloaded(f"too many large {self._what} are being handled")
            self._held[thread] = self._held.get(thread, 0) + amount
        stack.callback(self._give_back, thread, amount)
        _glibc()

    def _wait_until(self, fits: Callable[[], bool]) -> bool:
        if not _waiting.acquire(blocking=False):
            return False
        try:
            return self._changed.wait_for(fits, _PATIENCE)
        finally:
            _waiting.release()

    def _give_back(self, thread: int, amount: int) -> None:
        if amount >= _WORTH_TRIMMING:
            return_freed_memory()
        with self._changed:
            self._held[thread] -= amount
            if not self._held[thread]:
                del self._held[thread]
            self._changed.notify_all()


def return_freed_memory() -> None:
    """glibc keeps a heap for each thread, so 32 threads that take turns would each keep a peak."""
    if library := _glibc():
        library.malloc_trim(0)


@cache
def _glibc() -> Any:
    import ctypes

    try:
        library = ctypes.CDLL("libc.so.6")
    except OSError:
        return None
    # Left alone, the threshold rises with the first large block that is freed, and later ones stay.
    library.mallopt(_M_MMAP_THRESHOLD, 256 * 2**10)
    return library
