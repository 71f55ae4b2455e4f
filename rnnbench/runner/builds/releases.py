"""Finds and installs named releases, from where the project in the current folder takes them.

uv runs in a small project that has that one's indexes, and none of its limits on versions.
"""

import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomlkit
from packaging.utils import canonicalize_name
from packaging.version import Version

from rnnbench.runner.builds import declared
from rnnbench.runner.builds.build import OF_TORCH, Packages
from rnnbench.runner.builds.installer import PYTHONS, InstallError, in_files, pinned, uv

_OF_INDEXES = (
    *("index", "find-links", "index-url", "extra-index-url", "index-strategy"),
    *("keyring-provider", "native-tls", "allow-insecure-host"),
)


def install_pinned(
    python: Path, pins: Packages, *options: object, without: Sequence[str] = ()
) -> None:
    """Each at its version, whatever another asks of it: a CUDA build of torch pins a Triton."""
    with _asking_for(pinned(pins), overriding=True) as folder, in_files(excludes=without) as lists:
        wanted = ("-r", "pyproject.toml", *lists, *options)
        uv("pip", "install", "--quiet", "--python", python.absolute(), *wanted, cwd=folder)


def find(requirement: str, index_url: str | None, *options: str) -> str:
    """The newest version that meets it."""
    index = ["--default-index", absolute(index_url)] if index_url else []
    with _asking_for([requirement]) as folder:
        command = ("pip", "compile", "--no-deps", "--python", sys.executable, "pyproject.toml")
        listing = uv(*command, *index, *options, cwd=folder)
    return str(max(re.findall(r"^[\w.-]+==(\S+)", listing, re.MULTILINE), key=Version))


def releases_between(package: str, old: str, new: str, index_url: str | None) -> list[str]:
    """Oldest first, without these two. uv lists no releases, so it is asked for each next one."""
    found, anywhere = [new], ("--universal", "--python-version", PYTHONS[0])
    while True:
        wanted = f"{package}>={Version(old).public},<{Version(found[0]).public}"
        try:
            release = Version(find(wanted, index_url, *anywhere)).public
        except InstallError as error:
            if error.is_conflict:
                return found[:-1]
            raise
        if Version(release) == Version(Version(old).public):
            return found[:-1]
        found.insert(0, release)


@contextmanager
def _asking_for(requirements: list[str], overriding: bool = False) -> Iterator[Path]:
    names = set(map(declared.name_in, requirements))
    try:
        settings, sources = _settings(Path())
    except InstallError:
        # Any other name may be private. But an unfinished edit must not stop a commit's torch.
        if not names <= {*OF_TORCH}:
            raise
        settings, sources = {}, {}
    for name in names:
        if not all("index" in source for source in sources.get(name, ())):
            raise InstallError(f"the project takes {name} from no index, so it has no releases")
    settings["sources"] = {
        n: listed for n, listed in sources.items() if all("index" in s for s in listed)
    }
    # An override comes from the default index, whatever the package's source is.
    held = [
        requirement
        for requirement in requirements
        if overriding and declared.name_in(requirement) not in sources
    ]
    settings["override-dependencies"] = held
    project = {"name": "rnnbench-request", "version": "0", "dependencies": requirements}
    with tempfile.TemporaryDirectory() as folder:
        text = tomlkit.dumps({"project": project, "tool": {"uv": settings}})
        Path(folder, "pyproject.toml").write_text(text, "utf-8")
        yield Path(folder)


def _settings(root: Path) -> tuple[dict[str, Any], dict[str, list[dict[str, str]]]]:
    """uv's settings about indexes, and each package's sources. torch's are ours to choose."""
    given = (declared.setting(root, "tool", "uv") or {}) | declared.read_toml(root / "uv.toml")
    settings = {key: given[key] for key in _OF_INDEXES if key in given}
    indexes = [*settings.get("index", ()), *({"url": url} for url in declared.poetry_indexes(root))]
    settings["index"] = [
        index | {"url": absolute(index["url"])} for index in indexes if "url" in index
    ]
    settings["find-links"] = list(map(absolute, settings.get("find-links", ())))
    sources = {
        str(canonicalize_name(name)): [
            {key: value for key, value in source.items() if key not in ("extra", "group")}
            for source in (listed if isinstance(listed, list) else [listed])
        ]
        for name, listed in given.get("sources", {}).items()
        if name not in OF_TORCH
    }
    return settings, sources


def absolute(place: str) -> str:
    return place if "://" in place else Path(place).resolve().as_uri()
