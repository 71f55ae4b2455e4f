"""Writing that neither a kill nor a second writer can corrupt."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from filelock import FileLock

from rnnbench.errors import UsageError

LOCK_NAME = ".rnnbench.lock"  # uv takes ".lock" in an environment for itself


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system holds the lock, so it ends with its process. The empty file may stay."""
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / LOCK_NAME):
        yield


def keep_out_of_git(folder: Path) -> None:
    """A folder that rnnbench makes for itself never shows in `git status`."""
    if not folder.exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")


def write_whole(path: Path, content: bytes) -> None:
    """Readers see the old file or the new one, never a part."""
    path = path.resolve()  # a link stays a link
    draft = path.with_name(f".draft-{uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    except OSError as error:
        raise OSError(f"can't write {path}: {error.strerror}") from error
    finally:
        with suppress(OSError):
            draft.unlink()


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
