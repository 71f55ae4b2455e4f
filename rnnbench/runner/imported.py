"""Which packages a user's code ran on, from the modules that it imported."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

from packaging.utils import canonicalize_name

from rnnbench.measure.plan import Project
from rnnbench.runner.builds.build import Environment, Packages
from rnnbench.runner.builds.needs import built_from
from rnnbench.store.entries import is_release

_NOT_THEIRS = ("torch", "rnnbench", "asv_runner")  # named by the environment, or ours


class Imported:
    def __init__(self, project: Project) -> None:
        self._top = Path(project.top or project.root).resolve()
        self._known: dict[str, dict[str, str]] = {}
        self._owners: dict[Path, dict[str, list[metadata.Distribution]]] = {}

    def packages(self, modules: Mapping[str, str]) -> dict[str, str]:
        """Each one's version. One that has none to go by gets a fingerprint of its source."""
        for name, home in modules.items():
            if home not in self._known and not name.startswith(("rnnbench_", "_")):
                self._known[home] = (
                    {} if name in _NOT_THEIRS else self._packages_at(name, Path(home))
                )
        found = (self._known.get(home, {}) for home in modules.values())
        return dict(sorted(pair for packages in found for pair in packages.items()))

    def _packages_at(self, name: str, home: Path) -> dict[str, str]:
        """Several packages may share a folder."""
        if owners := self._owners_in(home.parent).get(home.name):
            others = (owner for owner in owners if not self._is_the_projects(built_from(owner)))
            return {
                canonicalize_name(distribution.name): _version(distribution, home)
                for distribution in others
            }
        return (
            {} if self._is_the_projects(home) or not home.exists() else {name: _fingerprint(home)}
        )

    def _is_the_projects(self, path: Path | None) -> bool:
        """Its own code, or what it vendors as source."""
        return (
            path is not None and path.suffix != ".whl" and path.resolve().is_relative_to(self._top)
        )

    def _owners_in(self, folder: Path) -> dict[str, list[metadata.Distribution]]:
        if folder not in self._owners:
            self._owners[folder] = defaultdict(list)
            for found in metadata.distributions(path=[str(folder)]):
                for name in _top_names(found) if found.name else ():
                    self._owners[folder][name].append(found)
        return self._owners[folder]


def versions_in(env: Environment, packages: Packages) -> dict[str, str]:
    """The versions that it has now of those that were releases."""
    present = list(metadata.distributions(path=list(env.search_path)))[::-1]
    versions = {canonicalize_name(found.name or ""): found.version for found in present}
    released = (canonicalize_name(name) for name in packages if is_release(packages[name]))
    return {name: versions.get(name, "none") for name in released} if present else {}


def _version(found: metadata.Distribution, home: Path) -> str:
    """One from a folder or from git can change without getting another."""
    origin = json.loads(found.read_text("direct_url.json") or "{}")
    is_of_source = "dir_info" in origin or "vcs_info" in origin
    return f"{found.version}+{_fingerprint(home)}" if is_of_source else found.version


def _top_names(found: metadata.Distribution) -> set[str]:
    lines = (found.read_text("RECORD") or "").splitlines()
    return {line.partition(",")[0].partition("/")[0] for line in lines}


def _fingerprint(home: Path) -> str:
    files = [home] if home.is_file() else sorted([*home.rglob("*.py"), *home.rglob("*.so")])
    digest = hashlib.sha256()
    for file in filter(Path.is_file, files):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:8]
