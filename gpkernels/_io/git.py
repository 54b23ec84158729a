"""Read-only access to a git repository."""

import io
import shutil
import subprocess
import tarfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from gpkernels.errors import UsageError, get_first_line


@dataclass(frozen=True)
class Repository:
    """The git repository whose working tree is at `root`. A failing git command raises UsageError."""

    root: Path

    @classmethod
    def discover(cls, directory: Path) -> Self:
        """Return the repository that contains `directory`."""
        return cls(Path(cls(directory).run_git("rev-parse", "--show-toplevel").strip()))

    def run_git(self, *arguments: str) -> str:
        """Run git with `arguments` in `root`, and return its stdout."""
        return self._read_output(*arguments).decode()

    def resolve_commit(self, ref: str) -> str:
        """Return the full hash of the commit that `ref` names."""
        try:
            return self.run_git("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}").strip()
        except UsageError as error:
            if self.run_git("rev-parse", "--is-shallow-repository").strip() == "true":
                raise UsageError(f"this shallow clone has no commit {ref}: run git fetch --unshallow") from error
            raise UsageError(f"there is no commit {ref}") from error

    def list_commits(self, revisions: str) -> list[str]:
        """Return the hashes for `revisions`: one commit, or the first-parent history of `A..B`, newest first."""
        if ".." not in revisions:
            return [self.resolve_commit(revisions)]
        commits = self.run_git("rev-list", "--first-parent", "--end-of-options", revisions, "--").split()
        if not commits:
            raise UsageError(f"the range {revisions} holds no commit")
        return commits

    def export(self, commit: str | None, directory: Path) -> None:
        """Create `directory` with the files of `commit`, or for None the working tree's files that are not ignored."""
        directory.mkdir(parents=True)
        if commit is not None:
            with tarfile.open(fileobj=io.BytesIO(self._read_output("archive", commit))) as archive:
                archive.extractall(directory, filter="tar")
            return
        for name in self.run_git("ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0"):
            if (self.root / name).is_file() or (self.root / name).is_symlink():
                (directory / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(self.root / name, directory / name, follow_symlinks=False)

    def _read_output(self, *arguments: str) -> bytes:
        command = ["git", "--no-optional-locks", *arguments]
        try:
            result = subprocess.run(command, cwd=self.root, capture_output=True, check=False)
        except FileNotFoundError as error:
            raise UsageError("git is not installed") from error
        if result.returncode:
            raise UsageError(f"git: {get_first_line(result.stderr.decode()).removeprefix('fatal: ')}")
        return result.stdout
