"""Installs what a user's project needs, with torch held at the version under test."""

import hashlib
import json
import re
import shutil
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from rnnbench.git import ask_git
from rnnbench.runner.builds import installer
from rnnbench.runner.builds.packages import Packages

_DECLARING = (
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "*requirements*",
    "requirements/*",
    "constraints*",
)
_ITSELF = re.compile(rb"^\W*(e|editable)?[ =]*\./?(\[.*\])?\s*($|[;#])", re.MULTILINE)


def _pyproject(root: Path) -> dict[str, Any]:
    path = root / "pyproject.toml"
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig")) if path.exists() else {}
    except ValueError as error:
        raise installer.InstallError(f"can't read pyproject.toml: {error}") from None


def is_package(root: Path) -> bool:
    """A pyproject.toml that only lists dependencies or configures tools doesn't make one."""
    return (root / "setup.py").exists() or "build-system" in _pyproject(root)


def has_needs(root: Path) -> bool:
    return (root / "requirements.txt").is_file() or bool(_dependencies(root))


def requires_itself(root: Path) -> bool:
    """Whether a requirements file has a line such as `-e .[train]`, for which uv builds `root`."""
    files = [path for path in _declaring(root) if "requirements" in str(path.relative_to(root))]
    texts = (path.read_bytes().replace(b"\0", b"") for path in files)  # PowerShell writes UTF-16
    return (root / "requirements.txt").is_file() and any(map(_ITSELF.search, texts))


def _dependencies(root: Path) -> list[str]:
    return list(_pyproject(root).get("project", {}).get("dependencies", []))


def _declaring(root: Path) -> list[Path]:
    return sorted(path for pattern in _DECLARING for path in root.glob(pattern) if path.is_file())


def install_needs(
    folder: Path, root: Path, with_project: bool, pins: Packages | None = None
) -> None:
    """Its requirements.txt and declared dependencies, and if asked for, the project itself.

    `pins` stay at their versions, as torch does.
    """
    held = [f"{name}=={own}" for name, own in (pins or {}).items() if own and name != "torch"]
    needs, options = _dependencies(root), []
    _forget_others(folder, root, with_project)
    if with_project and is_package(root):
        # No isolated build: an extension must be compiled against the torch that it will run on.
        _install(
            folder, root, held, _pyproject(root).get("build-system", {}).get("requires", ["wheel"])
        )
        installer.install_anew(folder, root, "--no-build-isolation")
        for distribution in installer.installed(folder):
            url = json.loads(distribution.read_text("direct_url.json") or "{}").get("url", "")
            if url and Path(unquote(urlsplit(url).path)).resolve() == root.resolve():
                needs += [need for need in distribution.requires or [] if "extra ==" not in need]
                options += ["--no-build-isolation-package", distribution.name]
    if (root / "requirements.txt").is_file():
        options += ["-r", "requirements.txt", "--no-editable"]
    if needs or "-r" in options:
        _install(folder, root, held, needs, *options)


def _forget_others(folder: Path, root: Path, with_project: bool) -> None:
    """What another commit needed must not cover for a dependency that this one fails to list."""
    contents = [with_project, *map(Path.read_bytes, _declaring(root))]
    declared = hashlib.sha256(repr(contents).encode()).hexdigest()
    note = folder / "declared.txt"
    if not note.exists() or note.read_text() != declared:
        installer.make_bare(folder)
        note.write_text(declared)


def copy_sources(root: Path, copy: Path) -> None:
    """A build gets a copy: it leaves files behind, and reuses those made for another torch."""
    shutil.rmtree(copy, ignore_errors=True)
    listed = ask_git(root, "ls-files", "-zco", "--exclude-standard", "--exclude", ".asv")
    if not listed:
        unwanted = shutil.ignore_patterns(".*", "build", "venv", "env", "*.so", "*.egg-info")
        shutil.copytree(root, copy, symlinks=True, ignore=unwanted)
        return
    ask_git(root, "clone", "--shared", "--no-checkout", ".", str(copy))  # for a version from tags
    for name in listed.split("\0"):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        if (root / name).is_file() or (root / name).is_symlink():
            shutil.copy(root / name, copy / name, follow_symlinks=False)
        elif name and (root / name).is_dir():  # a submodule
            copy_sources(root / name, copy / name)


def _install(
    folder: Path, root: Path, held: list[str], needs: Iterable[str], *options: str
) -> None:
    """Packages that suit this torch if the project allows it, and else in spite of its own pin."""
    torch = next(d.version for d in installer.installed(folder) if d.name == "torch")
    listing, overrides = folder.absolute() / "needs.txt", folder.absolute() / "overrides.txt"
    listing.write_text("\n".join([*needs, f"torch=={torch}", installer.numpy_for(torch)]))

    def install(*overridden: str) -> None:
        overrides.write_text("\n".join(["rnnbench; sys_platform == 'never'", *held, *overridden]))
        # As a URL, because uv splits this option's value at spaces.
        files = ["-r", listing, "--override", overrides.as_uri()]
        installer.pip(folder, "install", *files, *options, cwd=root)

    try:
        install()
    except installer.InstallError as error:
        if "No solution found" not in str(error) and "conflicting URLs" not in str(error):
            raise
        install(f"torch=={torch}")
