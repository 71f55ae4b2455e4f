"""Writing that neither a kill nor a second writer can corrupt."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rnnbench.errors import UsageError


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The lock is on the folder itself, so it leaves no file and ends with its process."""
    import fcntl  # POSIX only, and reading results needs no lock

    folder.mkdir(parents=True, exist_ok=True)
    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)


def keep_out_of_git(folder: Path) -> None:
    """A folder that rnnbench makes for itself never shows in `git status`."""
    if not folder.exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")


def write_whole(path: Path, content: bytes) -> None:
    """Readers see the old file or the new one, never a part. Hold the folder's lock."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(".draft")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, data: Any) -> None:
    write_whole(path, json.dumps(data).encode())


def read_json(path: Path) -> dict[str, Any]:
    """A file that is about to be updated: empty if it is absent, an error if it is damaged."""
    try:
        data = json.loads(path.read_bytes())
        if not isinstance(data, dict):
            raise ValueError("it is not a JSON object")
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise UsageError(
            f"{path} is damaged ({error}); move it away, so that it isn't lost"
        ) from None
    return data
