"""Importing a library without those of its own imports that a function seldom needs."""

import importlib
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from types import ModuleType
from typing import Any


class _Deferred(ModuleType):
    """Imports the real module when something of it is first used."""

    def __init__(self, name: str, inside: list[str]) -> None:
        super().__init__(name)
        self._inside = inside

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:
            # For `from module import Class`, which the library only calls.
            return lambda *arguments, **options: getattr(self, name)(*arguments, **options)
        for each in self._inside:
            importlib.import_module(each)
        return getattr(sys.modules[self.__name__], name)


@contextmanager
def deferring(library: str, *modules: str) -> Iterator[None]:
    """Nothing is deferred once there is a second thread, which might get a stand-in too."""
    paths = {path for each in modules for path in accumulate(each.split("."), "{}.{}".format)}
    paths -= set(sys.modules)
    deferred = {
        path: _Deferred(path, [each for each in modules if each.startswith(path)])
        for path in (paths if threading.active_count() == 1 else ())
        if path in modules or path.partition(".")[0] != library
    }
    for path, module in deferred.items():
        parent, _, name = path.rpartition(".")
        if parent in sys.modules:
            setattr(sys.modules[parent], name, module)
    sys.modules.update(deferred)
    try:
        yield
    finally:
        for path in deferred:
            del sys.modules[path]


def leave_out(module: str) -> None:
    """For the whole process, as if it were not installed."""
    sys.modules.setdefault(module, None)  # type: ignore[arg-type]
