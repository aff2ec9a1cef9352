"""Command lines that give a process mounts of its own, and leave this machine's folders alone."""

import os
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

# A container has its own.
_PRIVATE = ("/proc", "/dev", "/tmp", "/run", "/var/run")


def container(
    bubblewrap: Path,
    hostname: str,
    mounts: dict[str, Path],
    workdir: str = "/",
    visible: Iterable[str] = (),
) -> list[str]:
    """Runs what is appended to it. When that ends, so does every process that it started.

    The machine is read-only, and of its /tmp only `visible` shows.
    """
    own = {path: Path(path) for path in visible if path.startswith("/tmp/")}
    options = _show("/", {*mounts, *_PRIVATE})
    options += ["--proc", "/proc", "--dev", "/dev", "--dir", "/tmp"]
    for path, source in sorted((own | mounts).items()):
        options += ["--ro-bind" if path in own else "--bind", str(source), path]
    options += ["--unshare-pid", "--as-pid-1", "--unshare-uts", "--hostname", hostname[:63]]
    return [str(bubblewrap), *options, "--chdir", workdir, "--"]


def _show(folder: str, hidden: set[str]) -> list[str]:
    """A folder that is to hold a mount point is rebuilt entry by entry, so the real one stays."""
    ancestors = {str(up) for path in hidden for up in PurePosixPath(path).parents}
    options = []
    for entry in os.scandir(folder):
        if entry.path in hidden:
            continue
        if entry.path in ancestors and entry.is_dir():
            options += ["--dir", entry.path, *_show(entry.path, hidden)]
        elif entry.is_symlink():
            options += ["--symlink", os.readlink(entry.path), entry.path]
        else:
            options += ["--ro-bind-try", entry.path, entry.path]
    return options
