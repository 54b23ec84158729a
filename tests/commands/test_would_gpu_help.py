"""The conclusion that `would-gpu-help` draws from its records."""

import pytest

from gpkernels import Cell, Record
from gpkernels.commands import would_gpu_help


@pytest.mark.parametrize(
    ("gpu_seconds", "expected"),
    [
        ([30, 20, 5], "yes. On bikes n=3 the GPU is 2.00× as fast. It overtakes between bikes n=2 and bikes n=3."),
        ([5, 5, 20], "no. On bikes n=3 the GPU takes 2.00× the CPU's time."),
        ([None, None, None], "no answer, since no size has an ok fit on both."),
    ],
)
def test_format_answer_names_the_gpu_and_uses_only_ok_fits(gpu_seconds, expected):
    machine = {"gpu": "H100", "cpu": "EPYC", "cores": 16}
    records = [
        Record.from_cell(
            Cell("bikes", device=device, args={"n": n}),
            status="ok" if seconds else "unconverged",
            wall_seconds=seconds or 0.1,
            machine=machine,
        )
        for n, gpu_time in enumerate(gpu_seconds, 1)
        for device, seconds in (("cpu", 10), ("gpu", gpu_time))
    ]
    assert would_gpu_help.format_answer(records) == f"H100 against 16 cores of EPYC, in float64: {expected}"
