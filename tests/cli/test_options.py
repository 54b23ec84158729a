"""The options of a fit are declared once, and reach every command that fits."""

from dataclasses import fields
from pathlib import Path

import pytest
import typer

from gpkernels import Cell
from gpkernels.cli import app
from gpkernels.cli.options import FitOptions, add_fit_options
from gpkernels.commands import would_gpu_help
from gpkernels.measure import machine

OPTION_NAMES = {field.name for field in fields(FitOptions)}


def test_fit_options_cover_cell_fields_with_same_defaults():
    assert OPTION_NAMES - {"arg"} == {field.name for field in fields(Cell)} - {"model", "args"}
    assert FitOptions().build_cell("bikes") == Cell("bikes")


@pytest.mark.parametrize(
    ("command", "excluded"),
    [
        ("bench", set()),
        ("fit", set()),
        ("profile", {"chain_method"}),
        ("would-gpu-help", {"device", "sampler", "chains", "draws", "until_ess"}),
    ],
)
def test_command_omits_only_options_that_it_sets(command, excluded):
    parameters = typer.main.get_command(app).commands[command].params
    assert OPTION_NAMES - {parameter.name for parameter in parameters} == excluded


def test_add_fit_options_passes_parsed_values():
    cells, test_app = [], typer.Typer()

    @test_app.command()
    @add_fit_options()
    def collect_cell(model: str, options: FitOptions):
        cells.append(options.build_cell(model))

    arguments = "bikes --dense-mass --budget 5 --arg n=3 --report a,b --report c --reference a.csv"
    test_app(arguments.split(), standalone_mode=False)
    expected = Cell("bikes", dense_mass=True, budget=5, args={"n": 3}, report=("a", "b", "c"), reference=Path("a.csv"))
    assert cells == [expected]


def test_would_gpu_help_applies_dense_mass_to_nuts_only(monkeypatch):
    monkeypatch.setattr(machine, "may_have_gpu", lambda: True)
    cells = would_gpu_help.plan_cells(Cell("bikes", dense_mass=True))
    assert {(cell.sampler, cell.dense_mass) for cell in cells} == {("numpyro", True), ("blackjax-chees", False)}
