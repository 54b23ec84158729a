"""`gpkernels list`"""

import json
from typing import Annotated

from typer import Option

from gpkernels import models, samplers
from gpkernels.measure import machine
from gpkernels.measure.workloads import ROUTINE_PEERS


def command(as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False) -> None:
    """List models, forms, samplers, routines and devices."""
    from gpkernels.output import tables

    host = machine.describe()
    sections = {
        "models": {name: models.get_builtin(name).summary for name in models.MODELS},
        "forms": {
            "tuned": "The same posterior in whitened coordinates, on gpkernels' routines; the default",
            "plain": "Non-centred, on standard JAX operations; the baseline",
            "auto": "The plain form, or your own model, whitened automatically",
        },
        "samplers": {name: entry.summary for name, entry in samplers.SAMPLERS.items()},
        "cores": {name: f"compared with {', '.join(peers)}" for name, peers in ROUTINE_PEERS.items()},
        "devices": {"cpu": f"{host['cpu']}, {host['cores']} cores"}
        | ({"gpu": f"{host['gpu']}, {host['gpu_memory']}"} if machine.may_have_gpu() else {}),
    }
    if as_json:
        print(json.dumps(sections))
        return
    for title, entries in sections.items():
        table = tables.create_table(["routines" if title == "cores" else title, ""])
        for row in entries.items():
            table.add_row(*row)
        tables.print_renderables(table, "")
