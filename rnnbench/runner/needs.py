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
from rnnbench.runner import installer

_DECLARING = ("pyproject.toml", "setup.py", "setup.cfg", "requirements*.txt", "requirements/*")
_PROVIDED = re.compile(r"\s*(torch|rnnbench)(?![\w.-])", re.IGNORECASE)


def _pyproject(root: Path) -> dict[str, Any]:
    path = root / "pyproject.toml"
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig")) if path.exists() else {}
    except ValueError as error:
        raise installer.InstallError(f"can't read pyproject.toml: {error}") from None


def is_package(root: Path) -> bool:
    """A pyproject.toml that only lists dependencies or configures tools doesn't make one."""
    return (root / "setup.py").exists() or "build-system" in _pyproject(root)


def install_needs(folder: Path, root: Path, with_project: bool) -> None:
    """Its requirements.txt and declared dependencies, and if asked for, the project itself."""
    pyproject = _pyproject(root)
    needs = [
        *pyproject.get("project", {}).get("dependencies", []),
        *_lines(root / "requirements.txt"),
    ]
    _forget_others(folder, root, [*needs, str(with_project)])
    if with_project and is_package(root):
        # No isolated build: an extension must be compiled against the torch that it will run on.
        _install(folder, pyproject.get("build-system", {}).get("requires", ["wheel"]))
        installer.install_anew(folder, root, "--no-build-isolation")
        for distribution in installer.installed(folder):
            url = json.loads(distribution.read_text("direct_url.json") or "{}").get("url", "")
            if url and Path(unquote(urlsplit(url).path)).resolve() == root.resolve():
                needs += [need for need in distribution.requires or [] if "extra ==" not in need]
    _install(folder, needs)


def _forget_others(folder: Path, root: Path, needs: list[str]) -> None:
    """What another commit needed must not cover for a dependency that this one fails to list."""
    files = sorted(path for pattern in _DECLARING for path in root.glob(pattern) if path.is_file())
    declared = hashlib.sha256(repr([needs, *map(Path.read_bytes, files)]).encode()).hexdigest()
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


def _lines(path: Path, reading: tuple[Path, ...] = ()) -> list[str]:
    """A requirements file's lines and those of its includes, without the project itself."""
    if not path.is_file() or path.resolve() in reading:
        return []
    content, lines = path.read_bytes(), []
    text = content.decode(json.detect_encoding(content), "replace")  # PowerShell writes UTF-16
    for line in re.sub(r"\\\r?\n", " ", text).splitlines():
        line = re.sub(r"(^|\s)#.*|\s--hash=\S+", "", line).strip()
        if included := re.fullmatch(r"(?:-r|--requirement)[ =]*(.+)", line):
            lines += _lines(path.parent / included[1], (*reading, path.resolve()))
        elif local := re.fullmatch(r"(?:-e\s+)?(\.{1,2}/[^/].*)", line):
            lines.append((path.parent / local[1]).resolve().as_uri())
        elif not re.fullmatch(r"(-e\s+)?\./?(\[.*\])?|-c.*", line):
            lines.append(line)
    return lines


def _install(folder: Path, needs: Iterable[str]) -> None:
    if not (wanted := [need for need in needs if need and not _PROVIDED.match(need)]):
        return
    torch = next(d.version for d in installer.installed(folder) if d.name == "torch")
    listing = folder / "needs.txt"
    listing.write_text("\n".join([*wanted, f"torch=={torch}", installer.numpy_for(torch)]))
    installer.pip(folder, "install", "-r", listing)
