"""Types for specifying a model and its files. This module imports no JAX."""

import hashlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

if TYPE_CHECKING:
    import pymc as pm

type File = str | os.PathLike[str]
type ModelName = str | Callable[..., Any] | pm.Model

_MAX_ARGUMENT_LENGTH = 60


def is_pymc_model(value: object) -> bool:
    """Return whether `value` is a `pm.Model`, without importing PyMC."""
    return "pymc" in sys.modules and isinstance(value, sys.modules["pymc"].Model)


def abbreviate_argument(value: Any) -> Any:
    """Return `value` with each array or long list in it replaced by its shape and hash: `array-100x2-<hash>`."""
    if isinstance(value, dict):
        return {key: abbreviate_argument(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        items = type(value)(map(abbreviate_argument, value))
        if len(text := repr(items)) <= _MAX_ARGUMENT_LENGTH:
            return items
        shape, content = (len(value),), text.encode()
    elif getattr(value, "ndim", 0):
        import numpy as np

        array = np.asarray(value)
        # The bytes of an object array are addresses.
        elements = repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
        shape, content = array.shape, f"{array.dtype}{list(getattr(value, 'columns', ()))}".encode() + elements
    else:
        return value
    return f"array-{'x'.join(map(str, shape))}-{hashlib.sha256(content).hexdigest()[:12]}"


class FunctionPath(NamedTuple):
    """The two parts of `path/to/file.py:function`."""

    file: Path
    name: str

    @classmethod
    def parse(cls, model: ModelName) -> Self | None:
        """Return the parts of `model`, or None if it is no string or has no colon, like a built-in model's name."""
        if not isinstance(model, str) or ":" not in model:
            return None
        file, _, name = model.rpartition(":")
        return cls(Path(file), name)

    def relative_to(self, directory: Path) -> Self | None:
        """Return the same function with `file` relative to `directory`, or None if `file` is outside it."""
        file, directory = self.file.resolve(), directory.resolve()
        return self._replace(file=file.relative_to(directory)) if file.is_relative_to(directory) else None

    def __str__(self) -> str:
        return f"{self.file.as_posix()}:{self.name}"
