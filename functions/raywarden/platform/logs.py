"""One JSON object a line on standard output."""

import json
import logging
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from raywarden.platform.times import format_time

logger = logging.getLogger("raywarden")
_bound: ContextVar[tuple[tuple[str, object], ...]] = ContextVar("log_fields", default=())


def debug(message: str, **fields: object) -> None:
    logger.debug(message, extra={"fields": fields})


def info(message: str, **fields: object) -> None:
    logger.info(message, extra={"fields": fields})


def warning(message: str, **fields: object) -> None:
    logger.warning(message, extra={"fields": fields})


def crash(error: BaseException) -> None:
    """Where it happened, but not its text: an error nobody foresaw may quote a secret."""
    frames = traceback.extract_tb(error.__traceback__)
    where = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
    logger.error("unexpected %s", type(error).__name__, extra={"fields": {"traceback": where}})


@contextmanager
def bound(**fields: object) -> Iterator[None]:
    token = _bound.set((*_bound.get(), *fields.items()))
    try:
        yield
    finally:
        _bound.reset(token)


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": format_time(record.created, precise=True),
            "severity": record.levelname,
            "message": record.getMessage(),
        }
        return json.dumps(line | dict(_bound.get()) | getattr(record, "fields", {}), default=str)


def silence() -> None:
    configure("warning", logging.NullHandler())


def configure(level: str, handler: logging.Handler | None = None) -> None:
    if handler is None:
        handler = logging.StreamHandler(sys.stdout)
        handler.setFormatter(_JsonFormatter())
    logger.handlers = [handler]
    logger.setLevel(level.upper())
    logger.propagate = False
