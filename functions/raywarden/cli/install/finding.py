"""One line of `raywarden check`."""

from dataclasses import dataclass

REINSTALL = "Install it again, with Helm or ./deploy.sh."


@dataclass(frozen=True)
class Finding:
    result: str
    message: str
    remedy: str = ""
