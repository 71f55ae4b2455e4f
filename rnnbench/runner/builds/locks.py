"""A project's lock file, as uv can install it beside another torch."""

import re
import tomllib
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import tomlkit
from packaging.utils import canonicalize_name

from rnnbench.runner.builds import declared, installer
from rnnbench.runner.progress import say_once

_UNREAD = ("poetry.lock", "pdm.lock", "Pipfile.lock", "pixi.lock", "conda-lock.yml")
# What a CUDA build of torch brings. A pylock.toml doesn't say which package needs which.
_OF_CUDA = re.compile(
    r"nvidia-(cu(blas|da-|dnn-cu|fft|file|rand|solver|sparse)|nccl|nvjitlink|nvtx)"
)


@dataclass(frozen=True)
class Lock:
    file: Path  # for `uv pip install -r`
    names: set[str]  # of all that it locks
    left_out: set[str]  # those of them that `file` lacks


def lock_of(root: Path, top: Path) -> Path | None:
    """The project's own, or that of a workspace that it lies in, as far up as `top`."""
    above = [folder for folder in root.parents if folder.is_relative_to(top)]
    workspaces = [folder for folder in above if declared.setting(folder, "tool", "uv", "workspace")]
    found = [*(folder / "uv.lock" for folder in (root, *workspaces)), root / "pylock.toml"]
    if lock := next(filter(Path.is_file, found), None):
        return lock
    for name in _UNREAD:
        if (root / name).is_file():
            say_once(f"{name} is not used, since uv can't read it; the newest allowed versions are")
    return None


def installable(lock: Path, root: Path, python: Path, without: Collection[str]) -> Lock:
    """It writes beside the lock, because the paths in that start there."""
    if lock.name == "uv.lock":
        options = ("--frozen", "--no-default-groups", "--no-editable", "--no-emit-project")
        form = ("--format", "pylock.toml", "--python", python)
        text = installer.uv("export", "--quiet", *form, *options, "--prune", "torch", cwd=root)
    else:
        text = lock.read_text(encoding="utf-8-sig")
    try:
        content = tomllib.loads(text)
        listed = [
            (canonicalize_name(package["name"]), package) for package in content.get("packages", [])
        ]
    except (ValueError, KeyError) as error:
        raise installer.InstallError(f"can't read {lock.name}: {error}") from None
    names = {str(name) for name, _ in listed}
    of_torch = set(filter(_OF_CUDA.match, names)) if "torch" in names else set()
    content["packages"] = [package for name, package in listed if name not in {*without, *of_torch}]
    (file := lock.with_name("pylock.rnnbench.toml")).write_text(tomlkit.dumps(content), "utf-8")
    return Lock(file, names, names.intersection(without))
