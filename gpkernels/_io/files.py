"""The location of the bundled data, atomic writes and file locks."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpkernels.errors import UsageError

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# The data is inside the package in a wheel, and next to it in the source tree.
DATA_DIRECTORY = (
    _PACKAGE_DIRECTORY / "data" if (_PACKAGE_DIRECTORY / "data").is_dir() else _PACKAGE_DIRECTORY.parent / "data"
)


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` on success. A crash or a full disk leaves `path` unchanged."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        yield temporary_path
        with temporary_path.open("rb") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text_atomically(path: Path, text: str) -> None:
    """Write `text` to `path` as UTF-8, through `atomic_write`."""
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


@contextmanager
def lock_exclusively(path: Path, message: str) -> Iterator[None]:
    """Hold a lock on `path`, or raise `UsageError(message)` if it is taken. The OS releases it if this process dies."""
    import filelock

    try:
        lock = filelock.FileLock(path).acquire(blocking=False)
    except filelock.Timeout:
        raise UsageError(message) from None
    with lock:
        yield
