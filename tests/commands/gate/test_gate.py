"""`init` and `gate` in a user's new repository. The injected faults are detected by counts, not by timing."""

import json
import subprocess

import pytest

from gpkernels._io.git import Repository
from gpkernels.commands import gate
from gpkernels.commands.gate.findings import Finding, GateResult
from gpkernels.environments import checkouts

MODEL = """
import jax, jax.numpy as jnp, numpy as np

def gamma():
    print("a model that prints")
    return (lambda u: 3 * u - jnp.exp(u)), 0.0

def normal():
    return (lambda x: -(x**2) / 2), 0.0
"""
RECOMPILING_MODEL = """
def normal():
    def recompile(x):
        jax.jit(lambda x: x + 1).lower(1.0).compile()
        return np.zeros_like(x)

    return (lambda x: jax.pure_callback(recompile, x, jax.lax.stop_gradient(x)) - x**2 / 2), 0.0
"""
REFERENCE = "name,index,scale,mean,sd,mcse_mean,mcse_sd\nx,,linear,0.92278,0.62844,0,0\n"


def commit_all(root, message="Change"):
    identity = "-c", "user.name=test", "-c", "user.email=test@example.com"
    Repository(root).run_git("add", "--all")
    Repository(root).run_git(*identity, "commit", "--allow-empty", f"--message={message}")


@pytest.fixture
def root(tmp_path):
    (root := tmp_path / "repository").mkdir()
    Repository(root).run_git("init", "--initial-branch=trunk")
    (root / "model.py").write_text(MODEL)
    (root / "model.gamma.reference.csv").write_text(REFERENCE)
    commit_all(root)
    return root


def commit_gate_config(root, text="[gradient]\nnormal = { model = 'model.py:normal' }\n"):
    (root / "benchmarks").mkdir(exist_ok=True)
    (root / "benchmarks" / "gate.toml").write_text(text)
    commit_all(root)


def test_gate_after_init_reports_recompilation_and_missing_jacobian(cli, root):
    (root / "asv.conf.json").write_text("mine")
    assert "kept    asv.conf.json" in cli("init", "model.py:gamma", "model.py:normal", cwd=root).stdout
    assert (root / "asv.conf.json").read_text() == "mine"
    (root / "model.py").write_text(MODEL.replace("3 * u", "2 * u") + RECOMPILING_MODEL)
    initial_git_status = Repository(root).run_git("status", "--porcelain", "--ignored")

    result = cli("gate", "HEAD", "--bench", "gradient.*normal", "--bench", "fit.*gamma", "--json", cwd=root)
    assert result.returncode == 1, result.stderr
    gate_result = json.loads(result.stdout)
    findings = {(finding["benchmark"], finding["check"]): finding for finding in gate_result["findings"]}
    assert "recompiles" in findings["gradient model.py:normal", "compile"]["detail"]
    assert findings["fit model.py:gamma", "status"]["verdict"] == "regression"
    assert "2 wrong; was 2 ok" in findings["fit model.py:gamma", "status"]["detail"]
    assert not any("does not pin" in note for note in gate_result["notes"])
    assert Repository(root).run_git("status", "--porcelain", "--ignored") == initial_git_status


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("nowhere", "there is no commit nowhere"),
        ("HEAD --bench no-such", "nothing to measure"),
        ("HEAD --bench (", "not a regular expression"),
    ],
)
def test_gate_exits_2_for_invalid_arguments(cli, root, arguments, expected_message):
    commit_gate_config(root)
    result = cli("gate", *arguments.split(), cwd=root)
    assert (result.returncode, result.stdout) == (2, "")
    assert expected_message in result.stderr


def test_gate_exits_2_if_base_does_not_build(cli, root):
    (root / "pyproject.toml").write_text("[build-system]\nrequires = []\nbuild-backend = 'nowhere'\n")
    commit_gate_config(root)
    result = cli("gate", "HEAD", cwd=root)
    assert result.returncode == 2
    assert f"{Repository(root).resolve_commit('HEAD')[:8]} does not build" in result.stderr


def test_gate_reports_shallow_clone(cli, root, tmp_path):
    commit_gate_config(root)
    subprocess.run(["git", "clone", "--quiet", "--depth=1", root.as_uri(), tmp_path / "shallow"], check=True)
    result = cli("gate", "HEAD~1", cwd=tmp_path / "shallow")
    assert result.returncode == 2
    assert "git fetch --unshallow" in result.stderr


def build_finding(benchmark, check, verdict):
    return Finding(benchmark, check, verdict, 1.5, 1.4, 1.6, "", [1.4, 1.6])


def test_accept_trailer_accepts_matching_slowdown_but_not_status(root):
    commit_all(root, "Be exact\n\nGate-Accept: bikes")
    patterns = gate._read_accept_patterns(Repository(root), "HEAD~1", None)
    checks = ("gradient bikes", "time"), ("fit bikes", "status"), ("core gram", "time")
    verdicts = [gate._apply_accept_patterns(build_finding(*check, "regression"), patterns).verdict for check in checks]
    assert verdicts == ["accepted", "regression", "regression"]
    assert gate._read_accept_patterns(Repository(root), "HEAD", None) == []


def test_gate_result_exits_2_for_noise_and_escapes_markdown():
    gate_result = GateResult(
        base="a",
        head="b",
        findings=[build_finding("<script>|@you", "time", "noisy"), build_finding("core gram", "time", "pass")],
        new=["core qr"],
        gone=["core lu"],
        differences={"jax": ["0.12.2", "0.13.0"]},
        notes=[],
    )
    text = gate_result.to_markdown()
    assert gate_result.exit_code == 2
    assert r"| \<script\>\|\@you | too noisy to tell | 1.500 | 1.400 to 1.600 |" in text
    assert all(fragment in text for fragment in ("jax 0.12.2 → 0.13.0", "core qr", "core lu"))


def test_find_unpinned_libraries_requires_exact_version(root):
    (root / "benchmarks").mkdir()
    (root / checkouts.REQUIREMENTS_FILE).write_text(
        "JAX[cpu] == 0.12.2\nnumpyro>=0.21\nnumpy==2.*\narviz_stats==1.3.3\n"
    )
    assert set(checkouts.LIBRARIES) - set(checkouts.Checkout("head", root).find_unpinned_libraries()) == {
        "jax",
        "arviz-stats",
    }
