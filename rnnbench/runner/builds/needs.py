"""Installs what a user's project needs, from where it says, with torch held as it is."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name

from rnnbench.runner.builds import declared, installer, locks
from rnnbench.runner.builds.build import COMPANIONS, OF_TORCH, Packages
from rnnbench.runner.builds.torches import companions_for, numpy_for
from rnnbench.runner.progress import say_once


@dataclass(frozen=True)
class Installation:
    folder: Path  # the environment
    root: Path  # the project: a checkout or a copy, where `declared.may_build_in_place`
    pins: Packages  # torch and others, which stay at their versions
    preferred: Packages = field(default_factory=dict)  # where the project leaves the choice
    borrowed: Sequence[str] = ()  # what is there already, out of uv's sight
    torch_index: str | None = None

    def install(self, with_project: bool) -> None:
        installer.end_workspace(self.folder)
        lock = locks.lock_of(self.root, self.folder)
        self._forget_others(with_project, lock)
        if not (lock and self._from_lock(lock)):
            self._from_pyproject()
        itself = self._build() if with_project and declared.is_package(self.root) else None
        unisolated = ["--no-build-isolation-package", itself.name] if itself else []
        if itself and not lock and declared.setting(self.root, "project", "dependencies") is None:
            self._from_metadata(itself, unisolated)
        if (self.root / "requirements.txt").is_file():
            self._resolve("-r", "requirements.txt", *unisolated)
            if lock:  # it has the last word
                self._from_lock(lock)
        self._match_companions()

    def _forget_others(self, with_project: bool, lock: Path | None) -> None:
        """What another commit needed must not cover for what this one fails to list."""
        files = [*declared.declaring(self.root), *([lock] if lock else [])]
        contents = [with_project, *map(Path.read_bytes, files)]
        fingerprint = hashlib.sha256(repr(contents).encode()).hexdigest()
        note = self.folder / "declared.txt"
        if not note.exists() or note.read_text() != fingerprint:
            installer.make_bare(self.folder)
            note.write_text(fingerprint)

    def _from_lock(self, file: Path) -> bool:
        """Returns whether it covers all that pyproject.toml lists."""
        python, ours = self.folder / "bin/python", {"rnnbench", *self.pins, *self.borrowed}
        lock = locks.installable(file, self.root, python, ours | set(COMPANIONS))
        installer.pip(self.folder, "install", "-r", lock.file, cwd=self.root)
        self._resolve(*lock.left_out.intersection(COMPANIONS))
        listed = declared.setting(self.root, "project", "dependencies") or []
        if lacking := set(map(declared.name_in, listed)) - lock.names - ours:
            say_once(f"{file.name} is out of date: it lacks {', '.join(sorted(lacking))}")
        return not lacking

    def _from_pyproject(self) -> None:
        if declared.setting(self.root, "project", "dependencies"):
            self._resolve("-r", "pyproject.toml")
        elif needs := declared.poetry_needs(self.root):
            self._resolve(*needs)

    def _from_metadata(self, itself: metadata.Distribution, unisolated: list[str]) -> None:
        """Needs that only a build can tell."""
        needs = [need for need in itself.requires or [] if "extra ==" not in need]
        if needs and declared.setting(self.root, "tool", "uv", "sources"):
            self._resolve("-r", "pyproject.toml", *unisolated)
        elif needs:
            self._resolve(*needs)

    def _build(self) -> metadata.Distribution | None:
        """Not isolated: an extension must be compiled against the torch that it will run on."""
        tools = declared.setting(self.root, "build-system", "requires") or ["wheel"]
        if (script := self.root / "setup.py").exists() and b"pkg_resources" in script.read_bytes():
            tools = [*tools, "setuptools<82"]  # the last that has it
        sourced = map(canonicalize_name, declared.setting(self.root, "tool", "uv", "sources") or ())
        elsewhere = set(sourced)  # the index's package of such a name is a stranger's
        self._resolve(*(tool for tool in tools if declared.name_in(tool) not in elsewhere))
        installer.install_anew(self.folder, self.root, "--no-build-isolation")
        found = installer.installed(self.folder)
        return next(
            (
                distribution
                for distribution in found
                if built_from(distribution) == self.root.resolve()
            ),
            None,
        )

    def _match_companions(self) -> None:
        """Those of the default index don't import beside another index's torch."""
        present = {found.name for found in installer.installed(self.folder)}
        if self.torch_index and (names := present.intersection(COMPANIONS)):
            anew = [word for name in names for word in ("--reinstall-package", name)]
            self._resolve("--index", self.torch_index, *anew, *names)

    def _resolve(self, *wanted: str) -> None:
        """Packages that suit this torch if the project allows it, and else in spite of its pin."""
        versions = {found.name: found.version for found in installer.installed(self.folder)}
        torch = [] if self.borrowed else [f"torch=={versions['torch']}"]
        held = installer.pinned({n: v for n, v in self.pins.items() if v and n != "torch"})
        held += [
            pin for n, pin in companions_for(self.pins["torch"]).items() if not self.pins.get(n)
        ]
        options = ["--no-editable", *torch, numpy_for(self.pins["torch"])]
        for name in OF_TORCH:
            options += ["--no-sources-package", name]
        for url in declared.poetry_indexes(self.root):
            options += ["--index", url]
        attempts = [
            (constraints, overrides)
            for constraints in dict.fromkeys([tuple(installer.pinned(self.preferred)), ()])
            for overrides in (held, [*held, *torch])
        ]
        for number, (constraints, overrides) in enumerate(attempts, 1):
            excludes = ["rnnbench", *self.borrowed]
            try:
                with installer.in_files(
                    constraints=constraints, overrides=overrides, excludes=excludes
                ) as files:
                    installer.pip(self.folder, "install", *wanted, *files, *options, cwd=self.root)
                return
            except installer.InstallError as error:
                if not error.is_conflict or number == len(attempts):
                    raise


def built_from(distribution: metadata.Distribution) -> Path | None:
    """The folder or the file from which it was installed, if it was from one."""
    url = urlsplit(json.loads(distribution.read_text("direct_url.json") or "{}").get("url", ""))
    return Path(unquote(url.path)).resolve() if url.scheme == "file" else None
