"""Which packages a user's code ran on, from the modules that it imported."""

import hashlib
import json
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

from packaging.utils import canonicalize_name

from rnnbench.measure.plan import Project
from rnnbench.runner.builds.needs import built_from

_NOT_THEIRS = ("torch", "rnnbench", "asv_runner")  # named by the environment, or ours


class Imported:
    def __init__(self, project: Project) -> None:
        self._top = Path(project.top or project.root).resolve()
        self._known: dict[str, dict[str, str]] = {}
        self._owners: dict[Path, dict[str, metadata.Distribution]] = {}

    def packages(self, modules: Mapping[str, str]) -> dict[str, str]:
        """Each one's version. One that has none to go by gets a fingerprint of its source."""
        for name, home in modules.items():
            if home not in self._known and not name.startswith(("rnnbench_", "_")):
                self._known[home] = {} if name in _NOT_THEIRS else self._package(name, Path(home))
        found = (self._known.get(home, {}) for home in modules.values())
        return dict(sorted(pair for own in found for pair in own.items()))

    def _package(self, name: str, home: Path) -> dict[str, str]:
        owner = self._owners_in(home.parent).get(home.name)
        if owner is None:
            is_the_projects = home.resolve().is_relative_to(self._top) or not home.exists()
            return {} if is_the_projects else {name: _fingerprint(home)}
        if (source := built_from(owner)) and source.is_dir() and source.is_relative_to(self._top):
            return {}  # the project itself, or what it vendors
        origin = json.loads(owner.read_text("direct_url.json") or "{}")
        is_release = not origin or "archive_info" in origin
        version = owner.version if is_release else f"{owner.version}+{_fingerprint(home)}"
        return {canonicalize_name(owner.name): version}

    def _owners_in(self, folder: Path) -> dict[str, metadata.Distribution]:
        if folder not in self._owners:
            self._owners[folder] = {
                name: found
                for found in metadata.distributions(path=[str(folder)])
                if found.name and found.read_text("PKG-INFO") is None  # a build's egg-info
                for name in _top_names(found)
            }
        return self._owners[folder]


def _top_names(found: metadata.Distribution) -> set[str]:
    lines = (found.read_text("RECORD") or "").splitlines()
    return {line.partition(",")[0].partition("/")[0] for line in lines}


def _fingerprint(home: Path) -> str:
    files = [home] if home.is_file() else sorted([*home.rglob("*.py"), *home.rglob("*.so")])
    digest = hashlib.sha256()
    for file in filter(Path.is_file, files):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:8]
