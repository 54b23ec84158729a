"""What a saved fit stores about a user's model, so that `predict` can build it again."""

import ast
import hashlib
import inspect
import json
import tempfile
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from gpkernels._io.csv_table import MAX_BYTES
from gpkernels.commands.fit.replay import Arrays
from gpkernels.measure.cell import Cell
from gpkernels.targets import user
from gpkernels.targets.arguments import bind_arguments
from gpkernels.targets.base import Target
from gpkernels.targets.spec import FunctionPath, ModelName

INPUTS_GROUP = "model_inputs"


@dataclass
class Source:
    """The location and arguments of a user's model. Its input arrays are stored separately, in `INPUTS_GROUP`."""

    model: str | None
    """The absolute `file.py:name`, or None if the model cannot be imported from a file."""
    sha256: str | None
    """The hash of that file."""
    working_directory: str
    literals: dict[str, str] = field(default_factory=dict)
    """The `repr` of each argument that is a Python literal."""
    unsaved: list[str] = field(default_factory=list)
    """The arguments that are neither literals nor numeric arrays."""
    data_file: str | None = None
    """The path that the model received as `data`, if the input arrays are the content of that file."""

    @classmethod
    def locate(cls, model: ModelName) -> Self:
        """Return the source of `model`, without its arguments."""
        path = FunctionPath.parse(model)
        # Importing the caller's main script would run its fit again.
        if inspect.isfunction(model) and model.__qualname__.isidentifier() and model.__module__ != "__main__":
            path = FunctionPath(Path(model.__code__.co_filename), model.__name__)
        if path is None or not path.file.is_file():
            return cls(None, None, str(Path.cwd()))
        sha256 = hashlib.sha256(path.file.read_bytes()).hexdigest()
        return cls(str(path._replace(file=path.file.resolve())), sha256, str(Path.cwd()))

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls(**json.loads(text))

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    def capture_arguments(self, cell: Cell) -> Arrays:
        """Store the literal arguments of the model of `cell`, and return its input arrays."""
        if cell.data is None and not cell.args:
            return {}
        arrays = {}
        for name, value in bind_arguments(user.import_model(cell.model), cell.data, cell.args).items():
            literal = repr(value.item() if getattr(value, "ndim", None) == 0 else value)
            if getattr(value, "ndim", 0) and getattr(getattr(value, "dtype", None), "kind", "O") in "biuf":
                arrays[name] = np.asarray(value)
            elif _is_literal(literal):
                self.literals[name] = literal
            else:
                self.unsaved.append(name)
        if cell.data is not None and "data" in self.literals and not arrays:
            arrays = _read_data_file(Path(cell.data))
            self.data_file = str(cell.data) if arrays else None
        return arrays

    def build_target(self, function: Any, arrays: Arrays, scratch_directory: Path) -> Target:
        """Return the target of the imported model `function` on `arrays`. It may read from `scratch_directory`."""
        arguments = {name: ast.literal_eval(literal) for name, literal in self.literals.items()}
        if self.data_file is None:
            return user.load_user_target(function, None, arguments | arrays)
        # Each file has a new path, because a model may cache what it reads.
        path = Path(tempfile.mkdtemp(dir=scratch_directory), Path(self.data_file).name)
        if path.suffix == ".npz":
            np.savez(path, allow_pickle=False, **arrays)
        else:
            pd.DataFrame(arrays).to_csv(path, index=False)
        return user.load_user_target(function, None, arguments | {"data": str(path)})


def _is_literal(text: str) -> bool:
    with suppress(ValueError, SyntaxError):
        ast.literal_eval(text)
        return True
    return False


def _read_data_file(path: Path) -> Arrays:
    """Return the content of a `.npz` or `.csv` file that the model parses itself. Any other file gives no arrays."""
    with suppress(OSError, ValueError):
        if path.stat().st_size > MAX_BYTES:
            return {}
        if path.suffix == ".npz":
            with np.load(path) as archive:
                return {name: array for name, array in archive.items() if array.dtype.kind in "biufU"}
        if path.suffix == ".csv":
            table = pd.read_csv(path, float_precision="round_trip")
            return {
                str(name): column.to_numpy() if column.dtype.kind in "biuf" else column.fillna("").to_numpy(str)
                for name, column in table.items()
            }
    return {}
