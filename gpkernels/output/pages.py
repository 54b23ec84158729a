"""Plots and tables as one self-contained HTML file. User-supplied names are escaped, never interpreted."""

import base64
import io
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import pandas as pd
from matplotlib.figure import Figure

# The Okabe-Ito palette, which colour-blind readers can distinguish.
COLOURS = BLUE, ORANGE, GREEN, RED, PINK, SKY, BLACK = (
    *("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000"),
)
_STYLE: Any = {
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "date.converter": "concise",
    "figure.constrained_layout.use": True,
    "font.size": 9,
    "legend.frameon": False,
    "savefig.dpi": 110,
    "text.parse_math": False,  # otherwise a name with dollar signs is parsed as a formula
    "axes.formatter.use_mathtext": False,
}


@dataclass
class Section:
    """One section of a page.

    Attributes:
        title: The heading.
        text: The paragraphs.
        table: A table, shown without its index.
        figure: A plot. It is rendered on construction, so build the section inside `use_plot_style`.
        links: The URL of each link, by its label. A data URL becomes a download with the label as its file name.
        png: The rendered plot, or empty without one.
    """

    title: str
    text: Sequence[str] = ()
    table: pd.DataFrame | None = None
    figure: Figure | None = None
    links: dict[str, str] = field(default_factory=dict)
    png: bytes = field(init=False, default=b"")

    def __post_init__(self) -> None:
        if self.figure is not None:
            self.figure.savefig(buffer := io.BytesIO(), format="png", pil_kwargs={"compress_level": 3})
            self.png = buffer.getvalue()

    @property
    def anchor(self) -> str:
        """The HTML id: the title in lower case, with hyphens between its words."""
        return re.sub(r"\W+", "-", self.title.lower()).strip("-")


@contextmanager
def use_plot_style() -> Iterator[None]:
    """Apply the pages' Matplotlib settings to the plots that are created and rendered in this context."""
    with matplotlib.rc_context(_STYLE):
        yield


def create_panels(count: int, columns: int, height: float = 2.4, **options: Any) -> tuple[Figure, list[Any]]:
    """Return a page-wide figure and its `count` axes.

    Args:
        count: The number of axes.
        columns: The maximum number of axes per row.
        height: The height of a row, in inches.
        **options: Passed to `Figure.subplots`.
    """
    columns = min(count, columns)
    row_count = math.ceil(count / columns)
    figure = Figure(figsize=(10, row_count * height + 0.4))
    axes = list(figure.subplots(row_count, columns, squeeze=False, **options).flat)
    for index, unused_axes in enumerate(axes[count:], count):
        unused_axes.remove()
        axes[index - columns].tick_params(labelbottom=True)
    return figure, axes[:count]


def add_legend(figure: Figure, columns: int = 5) -> None:
    """Add one legend above `figure`, with each distinct label of its axes."""
    entries = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    if entries:
        figure.legend(entries.values(), entries.keys(), loc="outside upper center", ncols=columns)


def to_data_url(content: bytes, media_type: str) -> str:
    """Return a URL that embeds `content` in base64."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def render_page(title: str, sections: Sequence[Section]) -> str:
    """Return the HTML of a page with `title`, a navigation bar and `sections`."""
    template = jinja2.Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8"), autoescape=True)
    return template.render(title=title, sections=sections, to_data_url=to_data_url)


def to_csv(table: pd.DataFrame) -> str:
    """Return `table` as CSV, with an apostrophe before any text that a spreadsheet would evaluate as a formula."""

    def escape_formulas(column: Any) -> Any:
        formulas = [
            value for value in column.unique() if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value)
        ]
        return column.astype(object).replace({value: f"'{value}" for value in formulas}) if formulas else column

    escaped = {str(name): escape_formulas(table[name]) for name in table.select_dtypes(exclude="number")}
    return table.assign(**escaped).to_csv(index=False)
