"""The package's exceptions, and functions that validate input and summarize errors."""

import re
from collections.abc import Collection


class UsageError(ValueError):
    """An invalid argument or input file.

    The message is one line that names the cause. The command line prints it and exits with status 2.
    """


class ConvergenceWarning(UserWarning):
    """The draws of `sample_posterior` fail a convergence check, so summaries of them may be wrong."""


class Skip(NotImplementedError):
    """Skips all metrics of a benchmark configuration. The message is the reason.

    asv treats the base class, `NotImplementedError`, as a skipped benchmark.
    """


def require_choice(parameter: str, value: str, choices: Collection[str]) -> None:
    """Raise a UsageError that names `parameter` and lists `choices`, unless `value` is one of them."""
    if value not in choices:
        raise UsageError(f"unknown {parameter} {value!r}: choose from {', '.join(choices)}")


def compile_pattern(parameter: str, pattern: str) -> re.Pattern[str]:
    """Compile `pattern` as a non-capturing group, or raise a UsageError that names `parameter`."""
    try:
        return re.compile(f"(?:{pattern})")
    except re.error as error:
        raise UsageError(f"{parameter} {pattern!r} is not a regular expression: {error.msg}") from error


def get_first_line(message: object) -> str:
    """Return the first line of `str(message)`. The rest of a JAX or git error is a traceback or advice."""
    return str(message).strip().partition("\n")[0]


def summarize_error(error: BaseException) -> str:
    """Return the type of `error` and the first line of its message."""
    return f"{type(error).__name__}: {get_first_line(error)}"
