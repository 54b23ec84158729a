"""Selection of the prediction method for a saved fit."""

from pathlib import Path
from pkgutil import resolve_name

from gpkernels import models
from gpkernels.commands.fit import storage
from gpkernels.commands.predict.output import Request
from gpkernels.errors import UsageError
from gpkernels.measure import process
from gpkernels.targets.spec import ModelName

_ELECTIONS = "gpkernels.commands.predict.elections:save_predictions"
_CASE_STUDIES = {
    "bikes": "gpkernels.commands.predict.bikes:save_predictions",
    "multilevel": _ELECTIONS,
    "coregional": _ELECTIONS,
}
_TIMEOUT_SECONDS = 24 * 3600


def save_predictions(request: Request, model: ModelName | None) -> list[str]:
    """Write the files of `request`, and return notes for the user. `model` replaces the fit's own, unless None."""
    with storage.open_tree(request.fitted) as tree:
        record, source_json = storage.read_record(tree, request.fitted), tree.attrs.get("source")
        if source_json is None and record.model in _CASE_STUDIES:
            if model is not None:
                raise UsageError(f"model applies only to a fit of a user's model, but this one is of {record.model}")
            return resolve_name(_CASE_STUDIES[record.model])(request, tree)
    if source_json is None and record.model in models.MODELS:
        raise UsageError(f"of the built-in models, only {', '.join(_CASE_STUDIES)} can predict, got {record.model}")
    if source_json is None:
        raise UsageError(f"{request.fitted} does not store its model's inputs: fit it again")
    from gpkernels.commands.fit.source import Source

    fitted_source = Source.from_json(source_json)
    if isinstance(model, str):
        if (located := Source.locate(model).model) is None:
            raise UsageError(f"model must be an existing path/to/file.py:function, got {model!r}")
        model = located
    model = fitted_source.model if model is None else model
    if model is None:
        raise UsageError(f"{record.model} cannot be imported from a file: pass it to predict as model")
    # The model may read other files by relative paths.
    directory = Path(fitted_source.working_directory)
    return process.call_in_subprocess(
        "gpkernels.commands.predict.worker:save_predictions",
        request,
        model,
        settings=process.build_worker_environment("cpu", record.dtype),
        timeout=_TIMEOUT_SECONDS,
        working_directory=directory if directory.is_dir() else None,
    )
