"""Importing a model from a script, without the script's own sampling, command line and JAX settings."""

import __future__

import ast
import importlib.util
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any, NoReturn
from unittest.mock import patch

import jax
from numpyro.infer import MCMC, SVI

# The benchmark configuration sets the dtype and the devices.
_RESERVED_JAX_OPTIONS = (
    "jax_enable_x64", "jax_platforms", "jax_platform_name", "jax_num_cpu_devices", "jax_enable_compilation_cache",
)  # fmt: skip
_INFERENCE_FUNCTIONS = {
    "gpkernels": ("sample_posterior",),
    "pymc": ("sample", "sample_smc", "find_MAP", "fit"),
    "pymc.sampling.jax": ("sample_numpyro_nuts", "sample_blackjax_nuts"),
}


class _InferenceReached(BaseException):
    """Signals that the script starts to fit `model`. It is a BaseException so that `except Exception` ignores it."""

    def __init__(self, model: Any) -> None:
        self.model = model


def import_script(path: Path, name: str) -> ModuleType:
    """Execute the Python file `path` until it fits the model `name`, or to its end, and return it as a module.

    A top-level statement that fits another model is skipped, and so is each later one that then raises.
    """
    # Without the prefix, the file's name could shadow a module that is already imported.
    spec: Any = importlib.util.spec_from_file_location(f"gpkernels_model_{path.stem}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    statements = ast.parse(importlib.util.decode_source(path.read_bytes()), str(path)).body
    namespace, has_skipped = vars(module), False
    future_flags: Any = 0  # a `__future__` import applies to the statements after it
    with _isolate_script(path, statements):
        for index, statement in enumerate(statements):
            code = compile(ast.Module([statement], []), str(path), "exec", future_flags, dont_inherit=True)
            future_flags |= code.co_flags & __future__.annotations.compiler_flag
            previous = dict(namespace)
            try:
                exec(code, namespace)
                continue
            except _InferenceReached as inference:
                is_complete = name in namespace and namespace[name] is inference.model
            except Exception:
                if not has_skipped or name in _find_bound_names([statement]) or _enters(statement, name):
                    raise
                is_complete = False
            remaining = statements[index + 1 :]
            if is_complete and name not in _find_bound_names(remaining):
                break
            # A variable that the statement did not get to assign must not keep an earlier value.
            for stale_name in _find_bound_names([statement]) & previous.keys():
                if namespace.get(stale_name) is previous[stale_name]:
                    del namespace[stale_name]
            has_skipped = True
            if name in namespace and not any(_mentions(later, name) for later in remaining):
                break
    return module


def _find_bound_names(statements: Sequence[ast.stmt]) -> set[str]:
    """Return the module-level names that `statements` assign or define."""
    names, pending = set(), list[ast.AST](statements)
    while pending:
        match node := pending.pop():
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
                names.add(name)
            case ast.comprehension():
                pass
            case _:
                pending += ast.iter_child_nodes(node)
    return names


def _mentions(statement: ast.stmt, name: str) -> bool:
    is_read = any(isinstance(node, ast.Name) and node.id == name for node in ast.walk(statement))
    return is_read or name in _find_bound_names([statement])


def _enters(statement: ast.stmt, name: str) -> bool:
    """Return whether `statement` is `with name:`, which adds variables to a PyMC model."""
    return isinstance(statement, ast.With) and any(ast.unparse(item.context_expr) == name for item in statement.items)


@contextmanager
def _isolate_script(path: Path, statements: Sequence[ast.stmt]) -> Iterator[None]:
    """Empty the command line, ignore `_RESERVED_JAX_OPTIONS`, and make inference raise `_InferenceReached`."""
    update_config, is_importing = jax.config.update, True

    def update_unreserved(option: str, value: Any) -> None:
        if option not in _RESERVED_JAX_OPTIONS:
            update_config(option, value)

    def stop_numpyro(inference: Any, *_: Any, **__: Any) -> NoReturn:
        raise _InferenceReached(getattr(getattr(inference, "sampler", inference), "model", None))

    def stop_function(function_path: str, *args: Any, **kwargs: Any) -> Any:
        if is_importing and function_path.startswith("gpkernels."):
            raise _InferenceReached(args[0] if args else kwargs.get("model"))
        if is_importing:
            raise _InferenceReached(sys.modules["pymc"].modelcontext(kwargs.get("model")))
        return resolve_name(function_path)(*args, **kwargs)  # `from pymc import sample` outlives the patch

    # PyMC is slow to import, so only a script that imports it at the top level pays for that.
    imports = " ".join(ast.unparse(node) for node in statements if isinstance(node, ast.Import | ast.ImportFrom))
    with ExitStack() as stack:
        stack.enter_context(patch.object(sys, "argv", [str(path)]))
        stack.enter_context(patch.object(jax.config, "update", update_unreserved))
        for owner, method in (MCMC, "run"), (MCMC, "warmup"), (SVI, "run"):
            stack.enter_context(patch.object(owner, method, stop_numpyro))
        for module_name, function_names in _INFERENCE_FUNCTIONS.items():
            if module_name in sys.modules or "pymc" in imports:
                for function_path in (f"{module_name}.{name}" for name in function_names):
                    stack.enter_context(patch(function_path, partial(stop_function, function_path)))
        try:
            yield
        finally:
            is_importing = False
