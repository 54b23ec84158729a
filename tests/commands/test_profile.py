import gzip
import json
from pathlib import Path

import pytest

from gpkernels import Cell
from gpkernels._io.git import Repository
from gpkernels.commands.profile import Profile, revision, summary
from gpkernels.environments import checkouts
from gpkernels.measure import labels, machine

MODEL = """
import jax, jax.numpy as jnp, numpy as np, numpyro, numpyro.distributions as dist

def model():
    x = numpyro.sample("x", dist.Normal().expand([3]))
    with jax.named_scope("my part"):
        mean = jnp.tanh(np.random.default_rng(0).normal(size=(2000, 3)) @ x)
    numpyro.sample("y", dist.StudentT(4, mean, 1), obs=np.zeros(2000))
"""


@pytest.mark.parametrize(
    ("path", "part"),
    [
        ("jit(f)/while/body/cond/branch_1_fun/transpose(jvp(kernel))/mul", "kernel"),
        ("jit(f)/jvp(whitening)/vmap(jit(cholesky))/while", "cholesky"),
        ("jit(f)/jvp(likelihood)/triangular_solve", "cholesky"),
        ("jit(f)/jvp(trend)/inner/jit(cholesky)/cholesky", "trend"),
        ("jit(f)/jvp(jit(softplus))/ij,j->i/dot_general", "other"),
    ],
)
def test_classify_path_prefers_user_scope(path, part):
    assert labels.classify_path(path) == part


def test_profile_attributes_operations_to_user_scopes(cli, tmp_path):
    (tmp_path / "mine.py").write_text(MODEL)
    result = cli("profile", "mine.py:model", "--warmup=200", "--draws=400", "--sweep=1,2", "--json", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    profile = json.loads(result.stdout)
    assert {"my part", "likelihood"} <= profile["parts"].keys()
    assert {name.partition(":")[0] for name in profile["operations"] if "dot_general" in name} == {"my part"}
    assert list(profile["phases"]) == ["trace", "compile", "warm-up", "sampling", "transfer"]
    assert sum(profile["phases"].values()) <= profile["record"]["wall_seconds"]
    assert list(profile["sweep"]) == ["1", "2"]
    assert json.loads(gzip.decompress((tmp_path / "gpkernels-trace.json.gz").read_bytes()))["traceEvents"]


@pytest.fixture
def repository(tmp_path):
    """A user's repository whose only commit has MODEL, and no requirements file."""
    (root := tmp_path / "repository" / "models").mkdir(parents=True)
    (root / "mine.py").write_text(MODEL)
    repository = Repository(root.parent)
    repository.run_git("init")
    repository.run_git("add", "--all")
    repository.run_git("-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--message=Add a model")
    return repository


def test_against_profiles_committed_model_with_same_options(cli, repository, tmp_path):
    pins = (f"{name}=={version}" for name, version in machine.describe()["libraries"].items())
    (requirements := repository.root / checkouts.REQUIREMENTS_FILE).parent.mkdir()
    requirements.write_text("\n".join([f"gpkernels @ {Path(__file__).parents[2].as_uri()}", *pins]))
    (repository.root / "models" / "mine.py").write_text(MODEL.replace("my part", "new part"))
    status = repository.run_git("status", "--porcelain")

    options = "--chains=2", "--warmup=50", "--draws=50", "--max-tree-depth=5", "--sweep=1", "--json"
    options += "--against=HEAD", f"--trace={tmp_path / 'trace.json.gz'}"
    result = cli("profile", "mine.py:model", *options, cwd=repository.root / "models")
    assert result.returncode == 0, result.stderr
    output = json.loads(result.stdout)
    base, head = Profile.from_dict(output["against"]), Profile.from_dict(output)
    assert base.parts.keys() & {"my part", "new part"} == {"my part"}
    assert head.parts.keys() & {"my part", "new part"} == {"new part"}
    assert [(profile.record.draws, profile.record.max_tree_depth) for profile in (base, head)] == [(50, 5)] * 2
    assert "its time at HEAD" in str(list(summary.render_changes(base, head, "HEAD"))[-1])
    assert list(summary.render_profile(head))
    assert summary.describe_bottleneck(head).startswith("This model is limited by")
    assert repository.run_git("status", "--porcelain") == status


@pytest.mark.parametrize(
    ("model", "ref", "cause"),
    [("models/mine.py:model", "nowhere", "no commit nowhere"), ("../other.py:model", "HEAD", "not in this repository")],
)
def test_against_rejects_missing_commit_or_external_model(cli, repository, model, ref, cause):
    result = cli("profile", model, "--against", ref, cwd=repository.root)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr


def test_format_options_omits_defaults_that_old_commits_lack():
    names = [option.partition("=")[0].removeprefix("--") for option in revision.format_options(Cell("bikes"))]
    assert names == ["form", "sampler", "device", "dtype", "seed", "chains", "warmup", "draws"]


def test_format_options_forwards_changed_options():
    nuts_options = {"target_accept": 0.9, "max_tree_depth": 5, "dense_mass": True}
    cell = Cell("bikes", until_ess=400, budget=5, timeout=6, report=["a"], reference="a.csv", **nuts_options)
    assert set(revision.format_options(cell)) - set(revision.format_options(Cell("bikes"))) == {
        *("--target-accept=0.9", "--max-tree-depth=5", "--dense-mass", "--until-ess=400", "--budget=5", "--timeout=6"),
        *("--report=a", f"--reference={Path('a.csv').resolve()}"),
    }
