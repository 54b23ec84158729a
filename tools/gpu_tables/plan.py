"""The rows to measure, in order of priority."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from gpkernels import Cell, Core
from gpkernels.commands import cores

# The fraction of the run by which each section must end. Unused time carries over to the next section.
SECTION_DEADLINES = {"fits": 0.62, "settings": 0.82, "methods": 0.9, "routines": 1.0}
_MODELS = "bikes", "multilevel", "coregional", "bikes-hourly"
_SETTINGS = {
    "default": {},
    "loops on the host": {"XLA_FLAGS": "--xla_gpu_enable_command_buffer=-WHILE --xla_gpu_graph_min_graph_size=5"},
    "no CUDA graphs": {"XLA_FLAGS": "--xla_gpu_enable_command_buffer="},
    "no autotuning": {"XLA_FLAGS": "--xla_gpu_autotune_level=0"},
    "cuBLAS for all products": {"XLA_FLAGS": "--xla_gpu_enable_triton_gemm=false"},
    "unrolled": {"GPKERNELS_GPU_METHOD": "unrolled"},
}


@dataclass(frozen=True)
class Job:
    """One row of a table: a workload, and the environment variables to run it with."""

    section: str
    name: str
    workload: Cell | Core | None
    """None runs the GPU tests."""
    variables: dict[str, str] = field(default_factory=dict)
    methods: tuple[str, ...] = ("auto",)
    """For a `Core`, the values of GPKERNELS_GPU_METHOD to time against the baseline."""

    @property
    def key(self) -> str:
        """The row's unique name, which `--only` matches."""
        return f"{self.section}: {self.name}"


def list_jobs() -> Iterator[Job]:
    """Yield the jobs of every section, in the order in which they run."""
    yield Job("fits", "tests", None)
    for sampler, devices in [
        ("numpyro", ["gpu", "cpu"]),
        ("blackjax-chees", ["gpu"]),
        ("blackjax", ["gpu", "cpu"]),
        ("blackjax-laps", ["gpu"]),
        ("pymc", ["gpu", "cpu"]),
        ("blackjax-chees", ["cpu"]),
    ]:
        for model in _MODELS:
            for device in devices:
                yield Job("fits", f"{model} {sampler} {device}", _build_cell(model, sampler, device))

    for model, form in ("multilevel", "tuned"), ("bikes", "tuned"), ("bikes", "plain"):
        # A plain form builds deep trees. Limiting the depth shortens the fit, at the same time per gradient.
        cell = Cell(model, form, device="gpu", warmup=200, draws=200, max_tree_depth=10 if form == "tuned" else 5)
        for name, variables in _SETTINGS.items():
            if form == "tuned" or name in ("default", "loops on the host"):
                yield Job("settings", f"{model} {form}, {name}", cell, variables)

    for name in "cholesky", "correlate-grid", "whiten":
        for batch in 200, 1000, 5000, 25_000:
            routine = Core(name, 11, batch, device="gpu")
            yield Job("methods", f"{name} {batch}", routine, methods=("library", "unrolled"))

    for dtype in "float64", "float32":
        for routine in cores.plan_routines([], cores.LARGE_SHAPES, "gpu", dtype):
            yield Job("routines", f"{routine.name} {routine.size} {routine.batch} {dtype}", routine)


def _build_cell(model: str, sampler: str, device: str) -> Cell:
    cell = Cell(model, sampler=sampler, device=device)
    if sampler == "blackjax-laps":
        return replace(cell, chains=256, draws=64)
    if sampler == "blackjax-chees":
        return replace(cell, chains=128, draws=250) if device == "gpu" else replace(cell, chains=16, draws=500)
    return cell


def shrink_for_dry_run(job: Job) -> Job:
    """Return a copy of `job` that runs on a CPU in seconds."""
    workload = job.workload
    if isinstance(workload, Cell):
        method = "vectorised" if workload.device == "gpu" else None
        args = {"n": 500} if workload.model == "bikes-hourly" else {}
        sizes = {"chains": min(workload.chains, 8), "warmup": 20, "draws": 10, "max_tree_depth": 3}
        workload = replace(workload, device="cpu", chain_method=method, args=args, **sizes)
    elif isinstance(workload, Core):
        workload = replace(workload, device="cpu", size=min(workload.size, 100), batch=min(workload.batch, 50))
    return replace(job, workload=workload)
