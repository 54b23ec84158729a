"""Reading the benchmarks that a repository declares in `benchmarks/gate.toml`."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gpkernels.environments.checkouts import Checkout
from gpkernels.errors import UsageError, compile_pattern, require_choice

CONFIG_FILE = Path("benchmarks", "gate.toml")
BENCHMARK_KINDS = ("core", "gradient", "fit")


class Benchmark(NamedTuple):
    """One entry of the configuration file.

    Attributes:
        name: The kind and the entry's key, such as "gradient bikes".
        kind: The entry's table: "core", "gradient" or "fit".
        arguments: The keyword arguments of a `Core`, a `Density` or a `Cell`, respectively.
    """

    name: str
    kind: str
    arguments: dict[str, Any]


def read_benchmarks(checkout: Checkout) -> dict[str, Benchmark]:
    """Return the benchmarks of `checkout` by name. A missing or invalid configuration file raises UsageError."""
    try:
        tables = tomllib.loads((checkout.tree / CONFIG_FILE).read_text(encoding="utf-8-sig"))
    except FileNotFoundError as error:
        raise UsageError(f"{checkout.label} has no {CONFIG_FILE}: gpkernels init writes one") from error
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"{CONFIG_FILE} of {checkout.label}: {error}") from error
    benchmarks = {}
    for kind, entries in tables.items():
        require_choice(f"table in {CONFIG_FILE}", kind, BENCHMARK_KINDS)
        if not isinstance(entries, dict) or not all(isinstance(entry, dict) for entry in entries.values()):
            raise UsageError(
                f"{CONFIG_FILE} of {checkout.label}: each entry of [{kind}] must be NAME = {{ ARGUMENT = VALUE }}, "
                f"got {entries!r}"
            )
        benchmarks |= {f"{kind} {key}": Benchmark(f"{kind} {key}", kind, entry) for key, entry in entries.items()}
    return benchmarks


def select_benchmarks(benchmarks: dict[str, Benchmark], patterns: Sequence[str]) -> dict[str, Benchmark]:
    """Return the `benchmarks` whose name matches any of `patterns`, or all of them if `patterns` is empty."""
    regexes = [compile_pattern("--bench", pattern) for pattern in patterns or [""]]
    return {name: benchmark for name, benchmark in benchmarks.items() if any(regex.search(name) for regex in regexes)}
