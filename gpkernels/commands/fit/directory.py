"""The directory of a saved fit. A fit is replaced atomically, and a lock file admits one writer at a time."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpkernels._io.files import lock_exclusively, write_text_atomically
from gpkernels.errors import UsageError

FIT_FILE, SUMMARY_FILE, PAGE_FILE = "fit.nc", "summary.csv", "index.html"
_LOCK_FILE = ".lock"
_STAGING_DIRECTORY = ".draft-fit"
_COMMITTED_DIRECTORY = ".committed"
_OBSOLETE_FILE = ".obsolete"  # names the files of the previous fit that the new one does not replace


@contextmanager
def replace_fit(directory: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield an empty staging directory, whose files then replace those of the fit in `directory`.

    If the block raises, draws that it wrote are still committed, unless `directory` contains an earlier fit.

    Raises:
        UsageError: Another run is writing to `directory`, or it is not empty and `overwrite` is False.
    """
    if directory.exists() and not directory.is_dir():
        raise UsageError(f"{directory} is a file: --out takes a directory")
    directory.mkdir(parents=True, exist_ok=True)
    if not overwrite and not (directory / _LOCK_FILE).exists():  # checked before locking, to leave no lock file behind
        _require_empty(directory)
    with lock_exclusively(directory / _LOCK_FILE, f"another fit is writing to {directory}"):
        _finish_commit(directory)
        for stale in directory.glob(".draft-*"):  # left by a run that was killed
            shutil.rmtree(stale)
        if not overwrite:
            _require_empty(directory)
        (staging := directory / _STAGING_DIRECTORY).mkdir()
        try:
            yield staging
        except BaseException:
            if not (directory / FIT_FILE).exists():
                _commit(directory)
            raise
        else:
            _commit(directory)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _require_empty(directory: Path) -> None:
    if names := [path.name for path in directory.iterdir() if path.name != _LOCK_FILE and not path.match(".draft-*")]:
        raise UsageError(
            f"{directory} is not empty (it contains {min(names)}): choose another directory, or pass --overwrite"
        )


def _commit(directory: Path) -> None:
    """Replace the fit in `directory` with the staged one, if that contains draws.

    Renaming the staging directory is the atomic step. If this process is killed after it, the next run moves the files.
    """
    staging = directory / _STAGING_DIRECTORY
    if not (staging / FIT_FILE).exists():
        return
    obsolete = {SUMMARY_FILE, PAGE_FILE, *_list_plots(directory)} - {path.name for path in staging.iterdir()}
    write_text_atomically(staging / _OBSOLETE_FILE, "\n".join(obsolete if (directory / FIT_FILE).exists() else ()))
    try:
        staging.rename(directory / _COMMITTED_DIRECTORY)
        _finish_commit(directory)
    finally:  # after Ctrl-C, the remaining files are moved now
        _finish_commit(directory)


def _finish_commit(directory: Path) -> None:
    """Move any committed files into `directory` and delete the obsolete ones. This is idempotent."""
    committed = directory / _COMMITTED_DIRECTORY
    if not committed.is_dir():
        return
    if (committed / _OBSOLETE_FILE).exists():
        for name in (committed / _OBSOLETE_FILE).read_text(encoding="utf-8").splitlines():
            (directory / Path(name).name).unlink(missing_ok=True)
    for path in committed.glob("[!.]*"):
        path.replace(directory / path.name)
    shutil.rmtree(committed)


def _list_plots(directory: Path) -> list[str]:
    """Return the image files of the fit in `directory`, which its page names. Any other file there is the user's."""
    if not (directory / PAGE_FILE).exists():
        return []
    page = (directory / PAGE_FILE).read_text(encoding="utf-8", errors="replace")
    return [f"{anchor}.png" for anchor in re.findall(r'<section id="([\w-]+)">', page)]
