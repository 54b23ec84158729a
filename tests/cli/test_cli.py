import json
import subprocess
import sys

import pytest

import gpkernels
from gpkernels import models, samplers
from gpkernels._io.git import Repository
from gpkernels.measure import machine


def test_import_loads_no_jax_and_sets_no_environment_variable():
    check = "import os, sys; before = dict(os.environ); import gpkernels.cli, gpkernels.suite"
    check += "; assert before == os.environ and not {'jax', 'numpy'} & sys.modules.keys()"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_version_prints_package_version(cli):
    result = cli("--version")
    assert (result.returncode, result.stdout) == (0, f"gpkernels {gpkernels.__version__}\n")


def test_list_includes_every_model_and_sampler(cli):
    listed = json.loads(cli("list", "--json").stdout)
    assert (list(listed["models"]), list(listed["samplers"])) == (list(models.MODELS), list(samplers.SAMPLERS))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("bench", "MODEL"),
        ("bench bike", "unknown model 'bike'"),
        ("bench bikes --sampler stan", "unknown sampler 'stan'"),
        ("bench bikes --chains many", "--chains"),
        ("bench bikes --draws 0", "draws must be"),
        ("bench bikes --repeat 0", "--repeat"),
        ("bench bikes --target-accept 1.5", "target_accept"),
        ("bench bikes --save-reference", "--reference FILE"),
        ("bench bikes --data nowhere.csv", "cannot read nowhere.csv"),
        ("fit bikes --out x --budget 0", "budget must be"),
        ("fit bikes --out x --arg n=1,2", "one value for each --arg"),
        ("profile bikes --max-tree-depth 0", "max_tree_depth must be"),
        ("profile bikes --sweep 1,x", "--sweep must be"),
        ("profile bikes --chain-method parallel", "--chain-method"),
        ("profile bikes --device gpu --compile-only --until-ess 400", "takes no --until-ess"),
        ("would-gpu-help bikes --timeout 0", "timeout must be"),
        ("cores qr", "'qr': choose from gram"),
        ("track", "no asv.conf.json"),
    ],
)
def test_invalid_usage_exits_2_with_one_line(cli, tmp_path, arguments, cause):
    result = cli(*arguments.split(), cwd=tmp_path)
    (line,) = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in line


@pytest.mark.skipif(machine.describe()["gpu"] is not None, reason="there is a GPU")
@pytest.mark.parametrize(
    "command", ["bench bikes", "track", "gate HEAD", "profile bikes", "fit bikes --out x", "cores"]
)
def test_command_rejects_missing_gpu(cli, tmp_path, command):
    Repository(tmp_path).run_git("init")
    result = cli(*command.split(), "--device", "gpu", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert "jax[cuda13]" in result.stderr


def test_bench_continues_after_failed_fit(cli):
    result = cli("bench", "gp-regr", "--timeout", 0.01, "--json")
    assert result.returncode == 2
    assert [json.loads(line)["status"] for line in result.stdout.splitlines()] == ["failed"] * 3
