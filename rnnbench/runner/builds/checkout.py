"""A commit's files in a folder of their own, as the user's checkout would have them."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from rnnbench.git import GitError, ask_git, resolve_commit, run_git
from rnnbench.runner.progress import say_once
from rnnbench.scratch_repository import ScratchRepository
from rnnbench.store.files import LOCK_NAME, locked

_SUBMODULE = "160000"  # its mode in a tree


def check_out(source: Path, commit: str, folder: Path) -> ScratchRepository:
    """All files are new, so no build tool can take them for another commit's."""
    shutil.rmtree(folder, ignore_errors=True)
    repository = ScratchRepository(source, folder)
    repository.git("checkout", "--quiet", "--detach", commit)
    for line in repository.git("ls-tree", "-r", "-z", commit).split("\0"):
        if line.startswith(_SUBMODULE):
            facts, _, path = line.partition("\t")
            _add_submodule(repository, path, facts.split()[2])
    return repository


def _add_submodule(repository: ScratchRepository, path: str, commit: str) -> None:
    """From the user's own copy if that has the commit, and only else from its URL."""
    listed = ask_git(repository.folder, "config", "-f", ".gitmodules", "--list", "-z") or ""
    names = [
        setting.removeprefix("submodule.").removesuffix(f".path\n{path}")
        for setting in listed.split("\0")
        if setting.endswith(f".path\n{path}")
    ]
    is_in_use = (repository.source / path / ".git").exists()
    copies = [repository.source / path] if is_in_use else []
    copies += [repository.source_git / "modules" / name for name in names]
    for copy in copies:
        if copy.is_dir() and resolve_commit(copy, commit):
            check_out(copy, commit, repository.folder / path)
            return
    try:
        repository.git("submodule", "--quiet", "init", "--", path)
        update = ("submodule", "--quiet", "update", "--init", "--recursive", "--", path)
        repository.git(*update, with_remotes=False)
    except GitError:
        if is_in_use:
            raise
        say_once(f"the submodule {path} stays empty: it isn't checked out, and can't be fetched")


@contextmanager
def files_at(root: Path, commit: str, paths: Sequence[str]) -> Iterator[Path]:
    """A folder that stands for `root`, with those of `paths` that the commit has."""
    prefix = run_git(root, "rev-parse", "--show-prefix")
    with tempfile.TemporaryDirectory(prefix="rnnbench-") as scratch:
        repository = ScratchRepository(root, Path(scratch))
        for path in paths:
            with suppress(GitError):
                repository.git("--literal-pathspecs", "checkout", commit, "--", prefix + path)
        yield repository.folder / prefix


@contextmanager
def passing_folder(home: Path) -> Iterator[Path]:
    """A new folder in `home`, for as long as it is needed. What a kill left there is removed."""
    with ExitStack() as stack:
        with locked(home):
            for left in filter(Path.is_dir, home.iterdir()):
                with suppress(OSError), FileLock(left / LOCK_NAME, blocking=False):
                    shutil.rmtree(left)
            folder = tempfile.TemporaryDirectory(dir=home, ignore_cleanup_errors=True)
            stack.enter_context(locked(path := Path(stack.enter_context(folder)).resolve()))
        yield path


def copy_sources(top: Path, copy: Path) -> None:
    """A build gets a copy: it leaves files behind, and reuses those made for another torch."""
    shutil.rmtree(copy, ignore_errors=True)
    listed = ask_git(top, "ls-files", "-zco", "--exclude-standard", "--exclude", ".asv")
    if not listed:
        unwanted = shutil.ignore_patterns(".*", "build", "venv", "env", "*.so", "*.egg-info")
        shutil.copytree(top, copy, symlinks=True, ignore=unwanted)
        return
    if head := resolve_commit(top, "HEAD"):  # for a version from tags
        ScratchRepository(top, copy).git("reset", "--quiet", head)
    for name in listed.split("\0"):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        if (top / name).is_file() or (top / name).is_symlink():
            shutil.copy(top / name, copy / name, follow_symlinks=False)
        elif name and (top / name).is_dir():  # a submodule
            copy_sources(top / name, copy / name)
