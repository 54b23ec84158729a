"""Parsing of `--arg NAME=VALUE`, which gives a model its keyword arguments."""

import ast
import re
from collections.abc import Sequence
from itertools import product
from typing import Any

from gpkernels.errors import UsageError

# Matches the start of 1,000, which would otherwise parse as the two values 1 and 0.
_THOUSANDS_SEPARATOR = re.compile(r"(^|,)\s*\d+,0\d\d\b")


def parse_argument_sweep(assignments: Sequence[str]) -> list[dict[str, Any]]:
    """Return the Cartesian product of the values in `assignments`, such as `["n=100,1000", "kind=a,b"]`.

    A value is a Python literal, or else a string. Assignments to the same name are merged, without duplicates.

    Raises:
        UsageError: An assignment is malformed, or a number in it has a thousands separator.
    """
    values_by_name: dict[str, list[Any]] = {}
    for assignment in assignments:
        name, values = _parse_assignment(assignment)
        unique_values = values_by_name.setdefault(name, [])
        for value in values:
            if value not in unique_values:  # a value may be unhashable
                unique_values.append(value)
    return [dict(zip(values_by_name, values, strict=True)) for values in product(*values_by_name.values())]


def parse_arguments(assignments: Sequence[str]) -> dict[str, Any]:
    """Return the keyword arguments in `assignments`, or raise UsageError if a name has more than one value."""
    combinations = parse_argument_sweep(assignments)
    if len(combinations) > 1:
        raise UsageError(f"this command takes one value for each --arg, got {' '.join(assignments)}")
    return combinations[0]


def _parse_assignment(assignment: str) -> tuple[str, list[Any]]:
    name, separator, text = (part.strip() for part in assignment.partition("="))
    if not (separator and name.isidentifier() and text):
        raise UsageError(f"--arg must be NAME=VALUE or NAME=VALUE,VALUE, got {assignment!r}")
    if _THOUSANDS_SEPARATOR.search(text):
        raise UsageError(f"--arg {assignment}: a comma separates values, so omit the thousands separator")
    try:
        return name, ast.literal_eval(f"[{text}]")
    except (ValueError, SyntaxError):
        return name, [_parse_value(part.strip()) for part in text.split(",")]


def _parse_value(text: str) -> Any:
    try:
        return ast.literal_eval(text.capitalize() if text.lower() in ("true", "false", "none") else text)
    except (ValueError, SyntaxError):
        return text
