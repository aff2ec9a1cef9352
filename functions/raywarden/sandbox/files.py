"""Where the entry files, `infra/` and `events/` are: in the checkout, or in a wheel."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent
_CHECKOUT = _PACKAGE.parent.parent

ROOT = _CHECKOUT if (_CHECKOUT / "infra" / "base").is_dir() else _PACKAGE / "bundled"
RESOLVER = _PACKAGE / "sandbox" / "resolver"
