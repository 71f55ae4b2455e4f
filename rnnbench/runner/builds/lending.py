"""Lends an old commit the adapter that the working tree has for it.

Git's history rules out here what is the measured code itself. Running it rules out the rest: see
`rnnbench.measure.places`.
"""

import hashlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from rnnbench.measure.plan import Plan, target_file
from rnnbench.scratch_repository import ScratchRepository


def lend(plan: Plan, root: Path, checkout: Path, repository: ScratchRepository) -> dict[str, str]:
    """Copies what the commit lacks from `root` to `checkout`. Returns each file's fingerprint."""
    lent = {}
    for file in set(_lacking(plan, root, checkout)):
        name = file.relative_to(root)
        (copy := checkout / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
        if _was_deleted(repository, copy) or _was_renamed(repository, copy):
            copy.unlink()
        else:
            text = file.read_bytes().replace(b"\r\n", b"\n")
            lent[name.as_posix()] = hashlib.sha256(text).hexdigest()[:8]
    return lent


def _lacking(plan: Plan, root: Path, checkout: Path) -> Iterator[Path]:
    for place in plan.places:
        if (file := target_file(root, place)) and not target_file(checkout, place):
            yield file


def _was_deleted(repository: ScratchRepository, file: Path) -> bool:
    return bool(repository.git("--literal-pathspecs", "rev-list", "-1", "HEAD", "--", str(file)))


def _was_renamed(repository: ScratchRepository, file: Path) -> bool:
    """Whether git takes it for a copy of a file that the commit has under another name."""
    name = file.resolve().relative_to(repository.folder).as_posix()
    blob = repository.git("hash-object", "-w", "--", name)
    repository.git("update-index", "--add", "--replace", "--cacheinfo", "100644", blob, name)
    copies = ("-C", "--find-copies-harder", "-l0", "--diff-filter=C", "--name-only")
    found = repository.git("diff-index", "--cached", *copies, "HEAD", "--", "*.py")
    repository.git("reset", "--quiet")
    return bool(found)
