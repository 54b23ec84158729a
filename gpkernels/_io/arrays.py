"""Reading named numeric arrays from the columns of a CSV file or from a `.npz` file."""

import zipfile
import zlib
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from gpkernels._io.csv_table import MAX_BYTES, CsvTable, match_name, read_header
from gpkernels.errors import UsageError, get_first_line


def read_arrays(path: Path | str, names: Sequence[str], required: Collection[str] = ()) -> dict[str, np.ndarray]:
    """Return the arrays of the `.npz` file `path`, or the columns of any other file, which is read as CSV.

    A column without any value counts as absent.

    Args:
        path: The file.
        names: The names that the file may contain, in any letter case. They are the keys of the result.
        required: Those of `names` that the file must contain.

    Raises:
        UsageError: The file is unreadable, lacks a required name, has a name that is not in `names`, or holds text.
    """
    path = Path(path)
    if path.suffix.lower() == ".npz":
        arrays = _read_npz(path)
        found_names = [match_name(name, names) for name in arrays]
        _check_names(path, "array", found_names, names, required)
        return dict(zip(found_names, arrays.values(), strict=True))
    # An unnamed column is a data frame's index, or follows a trailing separator.
    found_names = [name for name in read_header(path, names) if name]
    _check_names(path, "column", found_names, names, required)
    table = CsvTable.read(path, found_names)
    filled_names = [name for name in found_names if not table.is_missing(name).all()]
    _check_names(path, "non-empty column", filled_names, names, required)
    return {name: table.parse_array(name) for name in filled_names}


def _check_names(
    path: Path, kind: str, found_names: Sequence[str], names: Sequence[str], required: Collection[str]
) -> None:
    for name in names:
        if name not in found_names and (name in required or not found_names):
            found = ", ".join(map(repr, found_names[:10])) or "none"
            raise UsageError(f"{path} has no {kind} {name!r}, which the model requires; it has {found}")
    for name in found_names:
        if name not in names:
            raise UsageError(f"{path} has an extra {kind} {name!r}: the model takes only {', '.join(names)} from it")
        if found_names.count(name) > 1:
            raise UsageError(f"{path} has more than one {kind} {name!r}")


def _read_npz(path: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise ValueError(f"its arrays are larger than the limit of {MAX_BYTES // 10**6} MB")
        with np.load(path) as archive:
            arrays = {name: np.asarray(array) for name, array in archive.items()}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(f"cannot read {path}: {getattr(error, 'strerror', None) or get_first_line(error)}") from error
    for name, array in arrays.items():
        if array.dtype.kind not in "biufc" or not array.size:
            raise UsageError(f"{path}: array {name!r} must hold numbers, got {array.size} values of {array.dtype}")
    return arrays
