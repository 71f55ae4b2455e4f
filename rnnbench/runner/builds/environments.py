"""An asv environment for each version of torch."""

import hashlib
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from asv import util
from asv.config import Config
from asv.console import log
from asv.repo import Repo

from rnnbench.git import GitError
from rnnbench.runner.asv_private import AsvEnvironment, repository_folder
from rnnbench.runner.builds import declared, installer, releases, torches
from rnnbench.runner.builds.build import PACKAGE, Environment, Packages
from rnnbench.runner.builds.checkout import check_out
from rnnbench.runner.builds.needs import Installation
from rnnbench.runner.builds.packages import in_words
from rnnbench.runner.server import Launcher
from rnnbench.store.files import locked

RUNNER = "asv_runner==0.3.2"
# What plain `asv run` installs for a suite, unless asv.conf.json's matrix has another version.
# asv takes its plugin from the checkout, where the suites are no part of the package.
OF_SUITE = {
    "frameworks": {
        "jax": "0.10.2",
        "flax": "0.12.8",
        "keras": "3.16.0",
        "onnx": "1.24.0",
        "onnxruntime": "1.32.0",
    }
}


class TorchEnvironment(AsvEnvironment):
    """A virtual environment with one version of torch, and a Python and a numpy that suit it.

    rnnbench's own commits are installed into it. For any other project, or with no commit, the
    running rnnbench is lent to it, so that it need not be on a package index.
    """

    tool_name = "rnnbench"

    def __init__(self, conf: Config, python: str, requirements: Packages, tagged: Any) -> None:
        if not (torch := requirements.get("torch")):
            raise util.UserError(
                'asv.conf.json must pin torch: "matrix": {"req": {"torch": ["2.13.0"]}}'
            )
        self._index = getattr(conf, "index_url", None) or os.environ.get("RNNBENCH_INDEX_URL")
        self._special = None if self._index else torches.special_build(torch)
        if self._special:
            python, torch = installer.current_python(), self._special
        else:
            allowed = getattr(conf, "allowed_pythons", None) or declared.pythons_for(Path())
            python = torches.python_with_wheel(torch, python, tuple(allowed), self._index)
        self._own_commits = conf.project == "rnnbench"
        suite = os.environ.get("RNNBENCH_SUITE", "") if self._own_commits else ""
        super().__init__(
            conf, python, {**OF_SUITE.get(suite, {}), **requirements, "torch": torch}, tagged
        )
        self.pins = {name.removeprefix("pip+"): v for name, v in self.requirements.items()}
        self.build_failure = ""

    @classmethod
    def matches(cls, python: str) -> bool:
        return python[:1].isdigit()

    @property
    def name(self) -> str:
        """Builds of one version from different indexes are different environments."""
        index = "-" + hashlib.sha256(self._index.encode()).hexdigest()[:6] if self._index else ""
        return str(super().name) + index

    @property
    def dir_name(self) -> str:
        return self.name

    def check_presence(self) -> bool:
        names = ("asv-env-info.json", "bin/python", installer.BARE)
        return all((self.folder / name).exists() for name in names)

    def create(self) -> None:
        with locked(self.folder.parent):
            try:
                super().create()
            except installer.InstallError as error:
                raise util.UserError(f"can't install {in_words(self.pins)}: {error}") from None

    def fill(self) -> None:
        installer.create(self.folder, self.python)
        torch, index = self.pins["torch"], []
        if self._special:
            torches.lend_special_build(self.folder)
        elif self._index:  # torch itself must come from there; what it needs may come from anywhere
            only = ("--no-deps", "--default-index", self._index)
            installer.pip(self.folder, "install", *only, f"torch=={torch}")
            index = ["--extra-index-url", releases.absolute(self._index)]
        without = self._borrowed()
        pins = {name: version for name, version in self.pins.items() if name not in without}
        others = (*index, torches.numpy_for(torch), RUNNER, "setuptools")
        releases.install_pinned(self.folder / "bin/python", pins, *others, without=without)
        installer.note_bare(self.folder)

    def _borrowed(self) -> list[str]:
        return torches.with_special_build(self.pins) if self._special else []

    def installation(self, root: Path, preferred: Packages | None = None) -> Installation:
        return Installation(
            self.folder, root, self.pins, preferred or {}, self._borrowed(), self._index
        )

    def install_checkout(self, preferred: Packages) -> bool:
        """Returns whether the project itself was installed."""
        if self._own_commits:
            installer.install_anew(self.folder, self.checkout)
            return True
        self.installation(self.checkout, preferred).install(with_project=True)
        return declared.is_package(self.checkout)

    def install_project(self, conf: Config, repo: Repo, commit_hash: str) -> None:
        """As asv asks for it."""
        self.note_checked_out(commit_hash)
        if self.installed_commit_hash == commit_hash:
            return
        self.note_installed(None)
        try:
            check_out(repository_folder(repo), commit_hash, self.checkout_top)
            self.install_checkout({})
        except (GitError, installer.InstallError) as error:
            self.build_failure = f"commit {commit_hash[:8]} does not build or install: {error}"
            log.error(self.build_failure)
            raise util.ProcessError(["install"], 1, "", str(error)) from None
        self.note_installed(commit_hash)

    def described(self) -> Environment:
        plain = super().described()
        variables = {
            **plain.variables,
            # uv compiles no bytecode, and without it each import of torch takes ten seconds more.
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(self.folder / "bytecode"),
        }
        return replace(plain, variables=variables, rnnbench=None if self._own_commits else PACKAGE)

    def run(self, args: list[str], **options: Any) -> Any:
        return Launcher(self.described()).run(args, **options)
