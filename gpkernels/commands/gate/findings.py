"""The gate's result, and its terminal, JSON and Markdown formats. The dataclass fields are the JSON keys."""

import json
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from gpkernels.commands.gate.statistics import GateVerdict
from gpkernels.output import tables

CHECK_TITLES = {
    "time": "Time of a call",
    "compile": "Compile time",
    "efficiency": "Gradients per ESS",
    "status": "Status",
    "compiles": "Compiling for the GPU",
    "launches": "Kernel launches",
    "memory": "Temporary bytes",
    "loops": "Loops on the host",
}
_EXACT_CHECKS = "compiles", "launches", "memory", "loops"  # these have no confidence interval
_VERDICT_LABELS = {"noisy": "too noisy to tell", "failed": "not measured"}
_VERDICT_COLORS = {"pass": "green", "accepted": "yellow", "noisy": "yellow"}


@dataclass(frozen=True)
class Finding:
    """The result of one check of one benchmark.

    Attributes:
        benchmark: The benchmark's name.
        check: A key of `CHECK_TITLES`.
        verdict: The check's verdict.
        ratio: The estimate of head / base, or None if there is none.
        low: The lower bound of its 95% confidence interval.
        high: The upper bound of that interval.
        detail: An explanation, which may be empty.
        samples: The ratio from each pair of processes, or from each seed.
    """

    benchmark: str
    check: str
    verdict: GateVerdict
    ratio: float | None
    low: float | None
    high: float | None
    detail: str
    samples: list[float]

    def format_row(self) -> list[str]:
        """Return the text for each column of `get_headings`."""
        ratio = "" if self.ratio is None else f"{self.ratio:.3f}"
        interval = f"{self.low:.3f} to {self.high:.3f}" if len(self.samples) > 1 else ""
        estimate = [ratio] if self.check in _EXACT_CHECKS else [ratio, interval]
        return [self.benchmark, _VERDICT_LABELS.get(self.verdict, self.verdict), *estimate, self.detail]

    def get_headings(self) -> list[str]:
        """Return the column headings of the table for this finding's `check`."""
        interval = [] if self.check in _EXACT_CHECKS else ["95% interval"]
        return ["benchmark", "verdict", "head / base", *interval, "detail"]


@dataclass(frozen=True, kw_only=True)
class GateResult:
    """The result of comparing two revisions.

    Attributes:
        base: The base's label, with any overriding requirements.
        head: The head's label, likewise.
        findings: One for each check of each benchmark.
        new: The benchmarks that only the head declares.
        gone: The benchmarks that only the base declares.
        differences: [base value, head value] for each library version and machine property that differs.
        notes: Caveats to show with the findings.
    """

    base: str
    head: str
    findings: list[Finding]
    new: list[str]
    gone: list[str]
    differences: dict[str, list[Any]]
    notes: list[str]

    @property
    def verdict(self) -> str:
        """The most severe verdict of any finding. An accepted finding counts as a pass."""
        verdicts = {finding.verdict for finding in self.findings}
        return next((verdict for verdict in ("regression", "failed", "noisy") if verdict in verdicts), "pass")

    @property
    def exit_code(self) -> int:
        """0 for a pass, 1 for a regression, and 2 if the result is inconclusive."""
        return {"pass": 0, "regression": 1}.get(self.verdict, 2)

    def to_json(self) -> str:
        """Return one line of JSON, with the schema version, the overall verdict and every field."""
        return json.dumps({"schema": 1, "verdict": self.verdict} | asdict(self))

    def to_terminal(self) -> Iterator[RenderableType]:
        """Yield a table for each check, then the notes and the summary line."""
        for title, findings in self._group_findings():
            table = tables.create_table(findings[0].get_headings())
            for finding in findings:
                name, verdict, *other_columns = map(Text, finding.format_row())
                verdict.stylize(_VERDICT_COLORS.get(finding.verdict, "red"))
                table.add_row(name, verdict, *other_columns)
            yield from (Text(title, style="bold"), table, "")
        yield from map(Text, self._format_notes())
        yield Text(self._format_summary(), style="bold")

    def to_markdown(self) -> str:
        """Return the summary line as a heading, then the notes and a table for each check."""
        lines = [f"## {_escape_markdown(self._format_summary())}", ""]
        lines += [f"- {_escape_markdown(note)}" for note in self._format_notes()]
        for title, findings in self._group_findings():
            headings = findings[0].get_headings()
            rows = [headings, ["---"] * len(headings)]
            rows += [[_escape_markdown(text) for text in finding.format_row()] for finding in findings]
            lines += ["", f"### {title}", "", *(f"| {' | '.join(row)} |" for row in rows)]
        return "\n".join(lines)

    def _group_findings(self) -> Iterator[tuple[str, list[Finding]]]:
        """Yield the title and the findings of each check, with passes last."""
        for check, title in CHECK_TITLES.items():
            if findings := [finding for finding in self.findings if finding.check == check]:
                yield title, sorted(findings, key=lambda finding: finding.verdict == "pass")

    def _format_notes(self) -> Iterator[str]:
        if self.differences:
            changes = (f"{name} {base} → {head}" for name, (base, head) in self.differences.items())
            yield f"The revisions differ in {', '.join(changes)}."
        for label, names in ("New, so not compared", self.new), ("Removed", self.gone):
            if names:
                yield f"{label}: {', '.join(names)}."
        yield from self.notes

    def _format_summary(self) -> str:
        revisions = f"from {self.base} to {self.head}"
        if self.verdict == "pass":
            return f"No regression {revisions}"
        label = _VERDICT_LABELS.get(self.verdict, self.verdict).capitalize()
        causes = [finding for finding in self.findings if finding.verdict == self.verdict]
        return f"{label} {revisions}: " + ", ".join(f"{finding.benchmark} ({finding.check})" for finding in causes)


def _escape_markdown(text: str) -> str:
    """Escape markup and mentions in `text`. Benchmark names and error messages come from an untrusted pull request."""
    return re.sub(r"([\\`*_\[\]<>|&#@~$!:])", r"\\\1", " ".join(text.split()))
