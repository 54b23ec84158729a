"""The worker process of `gpkernels fit`: it samples, and writes every file of the saved fit."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

import numpy as np
import xarray

from gpkernels import models
from gpkernels._io.files import write_text_atomically
from gpkernels.commands.fit import approximation, checks, overview, predictive, storage
from gpkernels.commands.fit.directory import FIT_FILE, PAGE_FILE, SUMMARY_FILE
from gpkernels.commands.fit.predictive import Groups
from gpkernels.commands.fit.replay.dispatch import build_replay
from gpkernels.commands.fit.source import INPUTS_GROUP, Source
from gpkernels.measure.cell import Cell
from gpkernels.measure.fit.sampling import sample_cell
from gpkernels.measure.record import Record
from gpkernels.output import pages
from gpkernels.samplers import SamplerOutput
from gpkernels.targets.base import Target


class CaseStudy(NamedTuple):
    """The import paths of a built-in model's own output functions, which are imported only for a fit of that model."""

    build_groups: str
    """Replaces `predictive.build_groups`, and has the same signature."""
    build_sections: str
    """Maps the saved tree and the target to additional sections of the page."""


_ELECTIONS = CaseStudy(
    "gpkernels.commands.fit.elections:build_groups", "gpkernels.commands.fit.elections_plots:build_sections"
)
_BIKES = CaseStudy("gpkernels.commands.fit.bikes:build_groups", "gpkernels.commands.fit.bikes_plots:build_sections")
CASE_STUDIES = {"multilevel": _ELECTIONS, "coregional": _ELECTIONS, "bikes": _BIKES}


def save_fit(cell: Cell, chain_method: str, output_directory: Path) -> Record:
    """Sample `cell` with `chain_method`, write its files to `output_directory`, and return its record."""
    # The file is hashed before sampling, during which the user may edit it.
    source = None if models.is_builtin(cell.model) else Source.locate(cell.model)

    def write_fit(result: SamplerOutput, groups: Groups, record: Record | None = None) -> xarray.DataTree:
        statistics = {"n_steps": result.steps, "diverging": result.diverging}
        arrays = groups.arrays | {"sample_stats": statistics}
        tree = storage.build_tree(arrays, groups.dims, groups.coords, groups.draw_steps)
        tree.attrs = {"gpkernels_schema": np.int64(storage.SCHEMA_VERSION)} | (
            {"record": record.to_json()} if record else {}
        )
        if source and INPUTS_GROUP in arrays:
            tree.attrs["source"] = source.to_json()
        storage.write_tree(tree, output_directory / FIT_FILE)
        return tree

    def write_draws(result: SamplerOutput, record: Record | None = None) -> None:
        write_fit(result, Groups({"posterior": result.draws}), record)

    # The draws are written before each step that could fail on them.
    record, result, target = sample_cell(cell, chain_method, on_draws=write_draws)
    write_draws(result, record)
    study = CASE_STUDIES.get(cell.model) if isinstance(cell.model, str) else None
    build_groups = resolve_name(study.build_groups) if study else predictive.build_groups
    groups = build_groups(cell, target, result.draws)
    if source:
        groups.arrays[INPUTS_GROUP] = source.capture_arguments(cell)
    approximations = approximation.assess_bases(target, result.draws) if record.ess_bulk else []
    record = replace(record, notes=[*record.notes, *approximation.list_problems(approximations)])
    tree = write_fit(result, groups, record)

    variables = storage.get_variables(tree["posterior"])
    variables = {name: variables[name] for name in target.reported or variables}
    summary = overview.build_summary(variables)
    write_text_atomically(output_directory / SUMMARY_FILE, pages.to_csv(summary))
    with pages.use_plot_style():
        sections = [overview.build_status_section(record, groups.notes)]
        if record.ess_bulk:  # constant or non-finite draws cannot be plotted
            if study:
                sections += resolve_name(study.build_sections)(tree, target)
            if cell.model != "bikes":  # its own sections have these plots in rentals
                sections += _build_check_sections(groups, target)
            if approximations:
                sections.append(approximation.build_section(approximations))
            sections += overview.build_chain_sections(variables, summary)
        sections.append(overview.build_summary_section(summary))
    for section in sections:
        if section.png:
            (output_directory / f"{section.anchor}.png").write_bytes(section.png)
    write_text_atomically(output_directory / PAGE_FILE, pages.render_page(record.title, sections))
    return record


def _build_check_sections(groups: Groups, target: Target) -> Iterator[pages.Section]:
    predictive_draws = groups.arrays.get("posterior_predictive", {})
    yield from checks.build_predictive_check(groups.arrays.get("observed_data", {}), predictive_draws)
    if predictive_draws and INPUTS_GROUP in groups.arrays:
        replay, data = build_replay(target)
        inputs = groups.arrays[INPUTS_GROUP] or data
        yield from checks.build_fitted_curve(replay, inputs, groups.arrays["posterior"], predictive_draws)
