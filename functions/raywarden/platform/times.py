"""Timestamps, durations and retry intervals. Instants are seconds since the epoch."""

import re
from datetime import UTC, datetime

HOUR = 3600
DAY = 24 * HOUR
WEEK = 7 * DAY

_UNITS = {"w": WEEK, "d": DAY, "h": HOUR, "m": 60, "s": 1}
_TERM = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)([wdhms])")
# `1M` is a month to many. So is an `m` that stands before a unit which is no smaller than a minute.
AMBIGUOUS = r"^[0-9.]+M$|[mM].*[wdhmWDHM]"
_LONGEST = 3650 * DAY


def parse_time(value: str) -> float | None:
    try:
        moment = datetime.fromisoformat(value)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None


def format_time(instant: float, *, precise: bool = False) -> str:
    moment = datetime.fromtimestamp(instant, UTC)
    return moment.strftime("%Y-%m-%dT%H:%M:%S.%fZ" if precise else "%Y-%m-%dT%H:%M:%SZ")


def parse_duration(value: str) -> int:
    """Seconds in a duration such as `24h`, `7d` or `1h30m`."""
    compact = value.strip().lower()
    if not compact or len(compact) > 64 or _TERM.sub("", compact):
        raise ValueError("is not a duration such as 24h or 7d")
    terms = [(float(amount), unit) for amount, unit in _TERM.findall(compact)]
    if re.search(AMBIGUOUS, value.strip()):
        first = [unit for _, unit in terms].index("m")
        in_months = [*terms[:first], (30 * terms[first][0], "d"), *terms[first + 1 :]]
        raise ValueError(
            f"could mean minutes or months: write {_spelt(terms)} for minutes, or "
            f"{_spelt(in_months)} for months"
        )
    seconds = sum(amount * _UNITS[unit] for amount, unit in terms)
    if seconds > _LONGEST:
        raise ValueError("is longer than ten years")
    return int(seconds)


def _spelt(terms: list[tuple[float, str]]) -> str:
    totals = {unit: sum(amount for amount, each in terms if each == unit) for unit in _UNITS}
    return "".join(f"{total:.12g}{unit}" for unit, total in totals.items() if total) or "0s"


def format_duration(seconds: float) -> str:
    """The two largest units, as kubectl prints ages."""
    left = max(0, int(seconds))
    for large, small in (("d", "h"), ("h", "m"), ("m", "s")):
        whole, rest = divmod(left, _UNITS[large])
        if whole:
            part = rest // _UNITS[small]
            return f"{whole}{large}{part}{small}" if part else f"{whole}{large}"
    return f"{left}s"


def growing_interval(elapsed: float, *, least: float = 1, most: float = HOUR) -> float:
    """Half the time that a problem has lasted, so each interval is 1.5 times the one before."""
    return min(most, max(least, elapsed / 2))
