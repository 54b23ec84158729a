"""The options that several commands share. `FitOptions` is the only declaration of the options of a fit."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from gpkernels.errors import UsageError
from gpkernels.measure.cell import Cell
from gpkernels.measure.compile_only.cards import CARDS, DEFAULT_CARD

Model = Annotated[str, Argument(metavar="MODEL", help="A model's name, or path/to/file.py:function.")]
Device = Annotated[str, Option(help="cpu or gpu.")]
Dtype = Annotated[str, Option(help="float64 or float32.")]
Patterns = Annotated[list[str] | None, Option(metavar="REGEX", help="Only benchmarks that match. Repeatable.")]
ArgumentSweep = Annotated[
    list[str] | None,
    Option(metavar="NAME=VALUE,...", help="A keyword argument of the model, with a fit for each value. Repeatable."),
]
OutputDirectory = Annotated[Path, Option(metavar="DIR", help="The output directory.")]
CompileOnly = Annotated[
    bool,
    Option("--compile-only", help="With --device gpu: count what XLA would launch, and run nothing. Needs no GPU."),
]
Card = Annotated[
    str | None, Option(help=f"The GPU that --compile-only compiles for: {', '.join(CARDS)}. [default: {DEFAULT_CARD}]")
]

type _Command = Callable[..., None]


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """The command-line options of a fit. Each field sets the `Cell` field of the same name, and `arg` sets `args`."""

    sampler: Annotated[str, Option(help="One of the samplers in `gpkernels list`.")] = Cell.sampler
    form: Annotated[str, Option(help="tuned, plain or auto.")] = Cell.form
    device: Device = Cell.device
    dtype: Dtype = Cell.dtype
    data: Annotated[Path | None, Option(metavar="FILE", help="Your own data, in the model's format.")] = None
    arg: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="A keyword argument of the model. Repeatable.")
    ] = None
    chains: Annotated[int, Option(help="The number of chains.")] = Cell.chains
    warmup: Annotated[int, Option(help="Warm-up iterations per chain.")] = Cell.warmup
    draws: Annotated[int, Option(help="Draws per chain.")] = Cell.draws
    seed: Annotated[int, Option(help="The random seed.")] = Cell.seed
    target_accept: Annotated[
        float | None, Option(help="The target acceptance probability of NUTS. [default: the model's, or 0.8]")
    ] = Cell.target_accept
    max_tree_depth: Annotated[int, Option(help="The maximum tree depth of NUTS.")] = Cell.max_tree_depth
    dense_mass: Annotated[bool, Option("--dense-mass", help="Adapt a dense mass matrix in NUTS.")] = Cell.dense_mass
    chain_method: Annotated[
        str | None, Option(help="in-turn (sequential), parallel or vectorised. [default: by device]")
    ] = Cell.chain_method
    until_ess: Annotated[
        int | None, Option(help="Continue sampling until the fit converges with this effective sample size (ESS).")
    ] = Cell.until_ess
    budget: Annotated[float, Option(help="The time limit for reaching the target ESS, in seconds.")] = Cell.budget
    timeout: Annotated[float, Option(help="Seconds, beyond any budget, after which a fit fails.")] = Cell.timeout
    report: Annotated[
        list[str] | None, Option(metavar="NAME", help="A quantity to compute the diagnostics on. Repeatable.")
    ] = None
    reference: Annotated[Path | None, Option(metavar="FILE", help="The file of the reference posterior.")] = None

    def build_cell(self, model: str) -> Cell:
        """Return the configuration that fits `model` with these options, or raise UsageError if one is invalid."""
        from gpkernels.commands.bench.arguments import parse_arguments

        values = asdict(self)
        values["args"] = parse_arguments(values.pop("arg") or [])
        values["report"] = tuple(name.strip() for names in self.report or [] for name in names.split(","))
        return Cell(model, **values)


def add_fit_options(*, exclude: Collection[str] = ()) -> Callable[[_Command], _Command]:
    """Return a decorator that expands a Typer command's `options: FitOptions` parameter into one option per field.

    The command receives their values as one `FitOptions`. To sweep an option, a command declares its own parameter
    of that name, which replaces the shared one. Replaced and excluded fields keep their defaults in `options`.

    Args:
        exclude: The fields that the command sets itself. Passing one on the command line is a usage error.
    """

    def decorate(command: _Command) -> _Command:
        own_parameters = inspect.signature(command).parameters
        shared_parameters = {
            name: parameter
            for name, parameter in inspect.signature(FitOptions).parameters.items()
            if name not in exclude and name not in own_parameters
        }

        @wraps(command)
        def call_command(**values: Any) -> None:
            options = FitOptions(**{name: values.pop(name) for name in shared_parameters})
            command(options=options, **values)

        parameters: list[inspect.Parameter] = []
        for name, parameter in own_parameters.items():
            if name == "options":
                parameters += shared_parameters.values()
            else:
                parameters.append(parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY))
        # Typer reads both the signature and the annotations.
        call_command.__signature__ = inspect.Signature(parameters)  # pyright: ignore[reportAttributeAccessIssue]
        call_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return call_command

    return decorate


def resolve_card(compile_only: bool, card: str | None, device: str) -> str | None:
    """Return the GPU to compile for, or None without `compile_only`."""
    if compile_only and device != "gpu":
        raise UsageError(f"--compile-only needs --device gpu, got --device {device}")
    if card is not None and not compile_only:
        raise UsageError("--card needs --compile-only; CUDA_VISIBLE_DEVICES selects the GPU to run on")
    return (card or DEFAULT_CARD).lower() if compile_only else None
