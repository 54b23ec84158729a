"""`gpkernels init`: writing the files that `track`, `gate` and a CI workflow need in a user's repository."""

import json
import shlex
import sys
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path
from string import Template

from gpkernels._io.git import Repository
from gpkernels.commands.gate import config
from gpkernels.environments import checkouts
from gpkernels.errors import UsageError
from gpkernels.measure import machine, process
from gpkernels.targets.spec import FunctionPath

_TEMPLATE_DIRECTORY = Path(__file__).parent / "templates"
_IMPORT_TIMEOUT_SECONDS = 600


def write_project_files(repository: Repository, models: Sequence[str]) -> Iterator[str]:
    """Write each missing file into `repository`, and yield the lines to print.

    Raises:
        UsageError: If one of `models` is not an importable `path/to/file.py:function` inside the repository.
    """
    root, own_requirement = repository.root, _build_own_requirement()
    quoted_models = [json.dumps(_resolve_model(root, model), ensure_ascii=False) for model in dict.fromkeys(models)]
    libraries = {} if (root / "uv.lock").exists() else machine.describe()["libraries"]
    requirements = [own_requirement, *(f"{name}=={version}" for name, version in libraries.items())]

    def create_file(name: str | Path, template: str, **values: str) -> str:
        text = Template((_TEMPLATE_DIRECTORY / f"{template}.template").read_text(encoding="utf-8")).safe_substitute(
            values
        )
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        try:
            with (root / name).open("x", encoding="utf-8") as file:
                file.write(text)
        except FileExistsError:
            return f"kept    {name}, which exists"
        return f"wrote   {name}"

    yield create_file(checkouts.REQUIREMENTS_FILE, "requirements.txt", requirements="\n".join(requirements))
    yield create_file(
        config.CONFIG_FILE, "gate.toml", models="\n".join(f"{name} = {{ model = {name} }}" for name in quoted_models)
    )
    for name in "__init__.py", "common.py", "models.py":
        yield create_file(f"benchmarks/{name}", name)
    prefix = "VIRTUAL_ENV={env_dir} UV_PROJECT_ENVIRONMENT={env_dir} uv"
    install_commands = [f"{prefix} {shlex.join(command)}" for command in checkouts.build_install_commands(root)]
    yield create_file(
        "asv.conf.json",
        "asv.conf.json",
        project=json.dumps(root.name),
        branch=json.dumps(repository.run_git("branch", "--show-current").strip() or "HEAD"),
        install=json.dumps([*install_commands, "in-dir={env_dir} python -m gpkernels.cuda"]),
    )
    yield create_file(".asv/.gitignore", "gitignore")
    yield create_file(".github/workflows/gpkernels.yml", "workflow.yml", python="{}.{}".format(*sys.version_info))
    yield f"Add whatever else your models import to {checkouts.REQUIREMENTS_FILE}, and commit these files."
    if "file://" in own_requirement:
        yield "That file installs gpkernels from a local path: replace it with a git URL for the workflow."
    yield "Then run gpkernels track, or run gpkernels gate HEAD after a change."


def _resolve_model(root: Path, model: str) -> str:
    """Check that `model` can be imported, and return it with its path relative to `root`."""
    function_path = FunctionPath.parse(model)
    relative_path = function_path.relative_to(root) if function_path and function_path.file.name else None
    if relative_path is None:
        raise UsageError(f"a model must be path/to/file.py:function inside {root}, got {model!r}")
    process.call_in_subprocess(
        "gpkernels.targets.user:check_importable",
        model,
        settings=process.build_worker_environment("cpu", "float64"),
        timeout=_IMPORT_TIMEOUT_SECONDS,
    )
    return str(relative_path)


def _build_own_requirement() -> str:
    """Return a pip requirement for the running gpkernels: its VCS commit, its URL or its version."""
    distribution = metadata.distribution("gpkernels")
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    if vcs := origin.get("vcs_info"):
        return f"gpkernels @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    return f"gpkernels @ {origin['url']}" if origin else f"gpkernels=={distribution.version}"
