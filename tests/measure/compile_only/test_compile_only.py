"""Counts from XLA's GPU compiler. The tests marked `needs_compiler` need the cuda extra, and none needs a GPU."""

import json
import re

import pytest

import gpkernels
from gpkernels import Cell, Core, Density, models, samplers
from gpkernels._io.git import Repository
from gpkernels.commands.gate import counts as gate_counts
from gpkernels.measure import compile_only, process
from gpkernels.measure.compile_only import Counts, Loop
from gpkernels.measure.compile_only.cards import CARDS
from gpkernels.measure.workloads import ROUTINE_PEERS

needs_compiler = pytest.mark.skipif(not compile_only.has_compiler(), reason="the cuda extra is not installed")
MODEL = """
import jax, jax.numpy as jnp, numpy as np

def model():
    def log_density(x):
        with jax.named_scope("smoothing"):
            y = jax.lax.fori_loop(0, 7, lambda _, y: jnp.sin(y + jnp.roll(y, 1)), jax.lax.stop_gradient(x))
        return 1e-9 * y.sum() - (x**2).sum() / 2

    return log_density, np.zeros(40)
"""
CHOLESKY = "jnp.linalg.cholesky(jnp.eye(40) + jnp.outer(y, y))[-1]"


@pytest.mark.skipif(compile_only.has_compiler(), reason="the cuda extra is installed")
@pytest.mark.parametrize("command", ["profile bikes", "gate HEAD"])
def test_missing_compiler_error_gives_the_install_command(cli, command):
    result = cli(*command.split(), "--device", "gpu", "--compile-only")
    assert (result.returncode, result.stdout) == (2, "")
    assert "pip install '.[cuda]'" in result.stderr


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("--compile-only", "needs --device gpu"),
        ("--card a100", "--card needs --compile-only"),
        ("--device gpu --compile-only --card z80", "choose from a100, h100, b200"),
        ("--device gpu --compile-only --sweep 4", "takes no --sweep"),
    ],
)
def test_profile_rejects_incompatible_options(cli, options, expected_message):
    result = cli("profile", "bikes", *options.split())
    assert (result.returncode, expected_message in result.stderr) == (2, True), result.stderr


def build_counts(launches=100, temporary_bytes=10**6, on_host=False):
    loop = Loop(depth=0, trip_count=None, launches=launches, on_host=on_host, blocked_by=["potrf"] if on_host else [])
    fields = {"library_calls": {}, "copies": 0, "loops": [loop], "compile_seconds": 1.0}
    return Counts(launches=launches, parts={"kernel": launches}, temporary_bytes=temporary_bytes, **fields)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"launches": 105, "temporary_bytes": 1_090_000}, {}),
        ({"launches": 120}, {"launches": "100 → 120: kernel +20"}),
        ({"temporary_bytes": 1_200_000}, {"memory": "1,000,000 → 1,200,000"}),
        ({"on_host": True}, {"loops": "0 → 1: potrf"}),
    ],
)
def test_gate_reports_each_count_that_increased(change, expected):
    findings = gate_counts.compare_counts("fit bikes step", build_counts(), build_counts(**change))
    assert {finding.check: finding.detail for finding in findings if finding.verdict != "pass"} == expected


@pytest.mark.parametrize(
    ("base", "head", "verdict"),
    [("result", "error", "regression"), ("error", "error", "failed"), ("error", "result", "pass")],
)
def test_gate_reports_a_program_that_does_not_compile(base, head, verdict):
    responses = {"result": {"result": {}}, "error": {"error": "UsageError: host callback"}}
    (finding,) = gate_counts.compare_responses("gradient bikes", responses[base], responses[head])
    assert (finding.check, finding.verdict, "host callback" in finding.detail) == ("compiles", verdict, True)


@needs_compiler
def test_profile_counts_a_users_model_by_its_scopes_and_loops(cli, tmp_path):
    (tmp_path / "mine.py").write_text(MODEL)
    arguments = "profile", "mine.py:model", "--device", "gpu", "--compile-only"
    result = cli(*arguments, "--json", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    profile = json.loads(result.stdout)
    gradient, step = profile["programs"].values()
    (loop,) = gradient["loops"]
    assert (profile["card"], loop["trip_count"], loop["on_host"]) == ("h100", 7, False)
    assert gradient["parts"]["smoothing"] >= 7
    assert sum(gradient["parts"].values()) == gradient["launches"] > 7 * loop["launches"]
    assert step["parts"]["sampler"] > 0
    assert [loop["on_host"] for loop in step["loops"]] == [False] * 5  # NumPyro's four, and the model's
    assert "they are not timings" in cli(*arguments, cwd=tmp_path).stdout


@needs_compiler
def test_launches_equal_the_kernels_and_calls_of_the_optimized_module():
    def compile_to_counts_and_hlo():
        import jax

        from gpkernels.measure.compile_only.programs import _Compiler
        from gpkernels.measure.timing import routines

        compiler = _Compiler("h100")
        function, arguments = routines.prepare_routine(Core("whiten", 11, 50))
        lowered = compiler.lower(jax.jit(function), *arguments)
        return compiler.count_program(lowered), lowered.compile({"xla_gpu_autotune_level": 0}).as_text()

    settings = compile_only.build_environment("float64")
    counts, hlo = process.call_in_subprocess("operator:call", compile_to_counts_and_hlo, settings=settings, timeout=300)
    entry = hlo.partition("\nENTRY ")[2]
    assert sum(counts.library_calls.values()) == entry.count(" custom-call(") > 0
    assert counts.launches == len(re.findall(r" (fusion|custom-call)\(", entry))


@needs_compiler
def test_gate_reports_a_new_host_loop_and_a_new_callback(cli, tmp_path):
    repository = Repository(tmp_path)
    repository.run_git("init")
    for name in "loop", "callback", "unchanged":
        (tmp_path / f"{name}.py").write_text(MODEL)
    cli("init", "loop.py:model", "callback.py:model", "unchanged.py:model", cwd=tmp_path)
    repository.run_git("add", "--all")
    repository.run_git("-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--message=Start")
    (tmp_path / "loop.py").write_text(MODEL.replace("jnp.roll(y, 1)", CHOLESKY))
    (tmp_path / "callback.py").write_text(
        MODEL.replace("        return 1e-9", "        jax.debug.print('{}', y)\n        return 1e-9")
    )

    result = cli("gate", "HEAD", "--device", "gpu", "--compile-only", "--bench", "^gradient", "--json", cwd=tmp_path)
    assert result.returncode == 1, result.stderr
    findings = {(finding["benchmark"], finding["check"]): finding for finding in json.loads(result.stdout)["findings"]}
    assert findings["gradient loop.py:model", "loops"]["detail"] == "0 → 1: cusolver_potrf_ffi"
    assert re.search(r"host callback: .*callback.py:8", findings["gradient callback.py:model", "compiles"]["detail"])
    assert {key for key, finding in findings.items() if finding["verdict"] != "pass"} >= {
        ("gradient loop.py:model", "loops"),
        ("gradient loop.py:model", "launches"),
        ("gradient callback.py:model", "compiles"),
    }
    assert {finding["ratio"] for (name, _), finding in findings.items() if "unchanged" in name} <= {1, None}


@needs_compiler
@pytest.mark.parametrize(("model", "max_launches"), [("multilevel", 100), ("coregional", 130)])
def test_tuned_election_gradients_stay_within_their_launch_budget(model, max_launches):
    assert gpkernels.compile_for_gpu(Density(model, chains=4))["gradient"].launches <= max_launches


@needs_compiler
def test_unrolled_method_keeps_the_sampling_loops_of_bikes_on_the_gpu(monkeypatch):
    monkeypatch.setenv("GPKERNELS_GPU_METHOD", "unrolled")
    step = gpkernels.compile_for_gpu(Cell("bikes"))["step"]
    assert (len(step.loops), step.host_loops) == (4, [])


@needs_compiler
@pytest.mark.parametrize("card", CARDS)
def test_compile_for_gpu_supports_every_gpu_model(card):
    assert gpkernels.compile_for_gpu(Core("cholesky", 11, 50), card=card)["routine"].library_calls


@needs_compiler
@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "workload",
    [
        *(Core(name, 9, batch, 2) for name in ROUTINE_PEERS for batch in (1, 5000)),
        *(Density(model, form, 4) for model in models.MODELS for form in ("tuned", "plain")),
        Density("bikes", "auto", 4),
        *(Density(model, "pymc", 4) for model in models.MODELS if models.has_native_pymc_form(model)),
        *(Cell("gp-regr", sampler=sampler) for sampler in samplers.SAMPLERS),
    ],
    ids=lambda workload: "-".join(map(str, [*vars(workload).values()][:3])),
)
def test_compile_for_gpu_supports_every_workload(workload):
    assert all(counts.launches > 0 for counts in gpkernels.compile_for_gpu(workload).values())
