"""What a project's files say about it: whether it is a package, its Python, and its needs."""

import os
import re
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from poetry.core.constraints.version import Version, parse_constraint
from poetry.core.factory import Factory

from rnnbench.runner.builds.build import OF_TORCH
from rnnbench.runner.builds.installer import PYTHONS, InstallError

FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_LISTS = ("*requirements*", "requirements/*", "constraints*")
_BY_PATH = re.compile(
    rb"\s*(?:(?:-e|--editable)[ =]*|[\w.-]+ *@ *)?(?:file:)?"
    rb"((?:\.|[\w-]+/)[^\[;#]*?)\s*(?:[\[;#]|$)"
)


def read_toml(path: Path) -> dict[str, Any]:
    """Empty where there is no such file."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig")) if path.exists() else {}
    except ValueError as error:
        raise InstallError(f"can't read {path.name}: {error}") from None


def setting(root: Path, *keys: str) -> Any:
    """A value in pyproject.toml, or None."""
    found = read_toml(root / "pyproject.toml")
    for key in keys[:-1]:
        found = found.get(key, {})
    return found.get(keys[-1])


def is_package(root: Path) -> bool:
    """A pyproject.toml that only lists dependencies or configures tools doesn't make one."""
    if False in (
        setting(root, "tool", "poetry", "package-mode"),
        setting(root, "tool", "uv", "package"),
    ):
        return False
    return (root / "setup.py").exists() or setting(root, "build-system") is not None


def has_needs(root: Path) -> bool:
    listed = setting(root, "project", "dependencies") or setting(
        root, "tool", "poetry", "dependencies"
    )
    return bool(listed) or any(
        (root / name).is_file() for name in ("requirements.txt", "pylock.toml")
    )


def required_folders(root: Path) -> set[Path]:
    """Those that a requirements file names, as in `-e .[train]`. uv builds them where they lie."""
    if not (root / "requirements.txt").is_file():
        return set()
    files = [path for path in declaring(root) if "requirements" in str(path.relative_to(root))]
    texts = (path.read_bytes().replace(b"\0", b"") for path in files)  # PowerShell writes UTF-16
    lines = (line for text in texts for line in text.lstrip(b"\xef\xbb\xbf\xff\xfe").splitlines())
    named = (os.fsdecode(found[1]) for line in lines if (found := _BY_PATH.match(line)))
    return {(root / name).resolve() for name in named if (root / name).is_dir()}


def name_in(requirement: str) -> str:
    try:
        return canonicalize_name(Requirement(requirement).name)
    except InvalidRequirement as error:
        raise InstallError(f"can't read the requirement {requirement!r}: {error}") from None


def declaring(root: Path) -> list[Path]:
    found = (path for pattern in (*FILES, *_LISTS) for path in root.glob(pattern))
    return sorted(filter(Path.is_file, found))


def poetry_needs(root: Path) -> list[str]:
    """The lines of a requirements file for what Poetry's own tables list."""
    if not setting(root, "tool", "poetry", "dependencies"):
        return []
    try:
        needs = Factory().create_poetry(root).package.requires
    except (RuntimeError, ValueError, OSError) as error:
        raise InstallError(f"can't read pyproject.toml as Poetry does: {error}") from None
    return [need.to_pep_508(resolved=False) for need in needs if not need.is_optional()]


def poetry_indexes(root: Path) -> list[str]:
    """A private name must not be looked up in the default index. torch's is ours to choose."""
    used = {
        one.get("source")
        for name, listed in (setting(root, "tool", "poetry", "dependencies") or {}).items()
        for one in (listed if isinstance(listed, list) else [listed])
        if isinstance(one, dict) and name not in OF_TORCH
    }
    return [
        source["url"]
        for source in setting(root, "tool", "poetry", "source") or []
        if "url" in source and (source.get("name") in used or source.get("priority") != "explicit")
    ]


def pythons_for(*roots: Path) -> list[str]:
    """Those that all of these allow. Where they disagree, the first holds."""
    allowed = list(PYTHONS)
    for root in roots:
        with suppress(InstallError, InvalidSpecifier, ValueError):  # installing it will say so
            allowed = [python for python in allowed if _allows(root, python)] or allowed
    return allowed


def _allows(root: Path, python: str) -> bool:
    patches = [f"{python}.{patch}" for patch in range(30)]
    if of_poetry := setting(root, "tool", "poetry", "dependencies", "python"):
        return any(parse_constraint(of_poetry).allows(Version.parse(patch)) for patch in patches)
    scripts = b"".join((root / name).read_bytes() for name in FILES[1:] if (root / name).exists())
    of_setup = re.search(rb"python_requires\s*=\s*[\"']?([<>=!~][^\"'\r\n]*)", scripts)
    wanted = setting(root, "project", "requires-python") or (
        of_setup[1].decode() if of_setup else ""
    )
    return any(SpecifierSet(wanted).filter(patches))


def may_build_in_place(root: Path, top: Path) -> bool:
    """Whether installing its needs may write into it, as for a package vendored by path."""
    folders = [root, *(folder for folder in root.parents if folder.is_relative_to(top))]
    is_locked = any(
        (folder / name).is_file() for folder in folders for name in ("uv.lock", "pylock.toml")
    )
    is_by_path = any(folder.is_relative_to(top.resolve()) for folder in required_folders(root))
    return is_locked or is_by_path or any(setting(root, "tool", tool) for tool in ("uv", "poetry"))
