"""`gpkernels init`"""

from pathlib import Path
from typing import Annotated

from typer import Argument


def command(models: Annotated[list[str], Argument(metavar="FILE.py:FUNCTION...", help="Your own models.")]) -> None:
    """Set up track, gate and a CI workflow in your own repository. No file is overwritten."""
    from gpkernels._io.git import Repository
    from gpkernels.commands import init

    print(*init.write_project_files(Repository.discover(Path.cwd()), models), sep="\n")
