"""Tenants choose much of what raywarden prints. It must stay text in a terminal and in a shell."""

import shlex


def printable(value: object) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(value))


def shell_word(value: str) -> str:
    """Printable, and the very same bytes to bash and zsh."""
    if value.isprintable():
        return shlex.quote(value)
    raw = value.encode(errors="surrogateescape")
    escaped = (
        chr(byte) if raw[at : at + 1].isalnum() else f"\\x{byte:02x}" for at, byte in enumerate(raw)
    )
    return f"$'{''.join(escaped)}'"


def format_size(size: int | None) -> str:
    if size is None:
        return "unknown"
    power = min(4, (len(str(size)) - 1) // 3)
    return f"{size / 1000**power:.1f}{' kMGT'[power]}B" if power else f"{size}B"
