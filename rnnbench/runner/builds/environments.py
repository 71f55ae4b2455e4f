"""asv environments: the current one, and one per torch version."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

from asv import util
from asv.console import log
from asv.environment import get_env_name

import rnnbench
from rnnbench.hardware import core_count, cpu_model, thread_count
from rnnbench.runner.asv_private import AsvEnvironment
from rnnbench.runner.builds import installer
from rnnbench.runner.builds.needs import install_needs, is_package
from rnnbench.runner.builds.packages import Packages, in_words
from rnnbench.store import entries
from rnnbench.store.files import locked

PACKAGE = Path(rnnbench.__file__).resolve().parent
RUNNER = "asv_runner==0.3.2"
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def launch_method() -> str:
    """Forking saves importing torch for each measurement. On macOS, system libraries forbid it."""
    return "forkserver" if sys.platform == "linux" else "spawn"


def launch(python: str, args: list[str], variables: dict[str, str], **options: Any) -> Any:
    """`Environment.run`, through the launcher, which ties a fork server's life to ours."""
    threads = dict.fromkeys(_THREAD_VARIABLES, "1")  # no pool may start before a fork
    inherited = options.get("env", os.environ)
    options["env"] = {**inherited, "PYTHONPATH": "", **threads, **variables}
    if search_path := variables.get("PYTHONPATH"):  # asv's script drops it, unless this has it too
        options["env"]["ASV_PYTHONPATH"] = search_path
    command = [python, "-P", str(PACKAGE / "runner" / "launch.py"), *args]
    if not options.get("return_popen"):
        return util.check_output(command, **options)
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(command, env=options["env"], process_group=0, **pipes)


def outline(env: Any) -> entries.Environment:
    """What can be said of an environment without starting it."""
    folder = getattr(env, "folder", None)
    found = installer.installed(folder) if folder else metadata.distributions()
    files = [Path(str(d.locate_file("torch/version.py"))) for d in found if d.name == "torch"]
    text = files[0].read_text() if files and files[0].exists() else ""
    version = re.search(r"__version__ = '(.+)'", text)  # unlike the metadata, it has the build
    return {
        "torch": version[1] if version else env.requirements.get("torch"),
        "cpu": cpu_model(),
        "cores": core_count(),
        "threads": thread_count(),
    }


class CurrentEnvironment:
    """This interpreter. Unlike asv's `existing`, its name holds torch's version and not a path."""

    def __init__(self, packages: Packages) -> None:
        """Where it stands in for the environment of a named torch, it takes that one's name."""
        self.python = installer.current_python()
        self.requirements = {"torch": installer.installed_torch()}
        self.requirements = {"torch": str(outline(self)["torch"]), **packages}
        kind = TorchEnvironment.tool_name if "torch" in packages else "existing"
        self.name = get_env_name(kind, self.python, self.requirements, {})
        self.env_vars: dict[str, str] = {}
        # On a cluster, torch itself may be found only through PYTHONPATH.
        folders = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        search_path = os.pathsep.join(map(os.path.abspath, folders))
        self.variables = {"RNNBENCH_PACKAGE": str(PACKAGE), "PYTHONPATH": search_path}

    def add_packages(self, home: Path) -> None:
        """Into a folder that is searched first. The environment itself stays as it is."""
        pins = {name: version for name, version in self.requirements.items() if name != "torch"}
        folder, without = home / self.name, {"torch", "numpy"} - pins.keys()
        with locked(home):
            if not (done := folder / ".complete").exists():
                shutil.rmtree(folder, ignore_errors=True)
                python = Path(sys.executable)
                installer.install_pinned(python, pins, "--target", folder, without=sorted(without))
                done.touch()
        search_path = filter(None, [str(folder), self.variables["PYTHONPATH"]])
        self.variables["PYTHONPATH"] = os.pathsep.join(search_path)

    def run(self, args: list[str], **options: Any) -> Any:
        return launch(sys.executable, args, self.variables, **options)


class TorchEnvironment(AsvEnvironment):
    """A virtual environment with one version of torch, and a Python and a numpy that suit it.

    rnnbench's own commits are installed into it. For any other project, or with no commit, the
    running rnnbench is lent to it, so that it need not be on a package index.
    """

    tool_name = "rnnbench"

    def __init__(self, conf: Any, python: str, requirements: Any, tagged_env_vars: Any) -> None:
        if not requirements.get("torch"):
            raise util.UserError(
                'asv.conf.json must pin torch: "matrix": {"req": {"torch": ["2.13.0"]}}'
            )
        self._index = getattr(conf, "index_url", None) or os.environ.get("RNNBENCH_INDEX_URL")
        python = installer.python_with_wheel(requirements["torch"], python, self._index)
        super().__init__(conf, python, requirements, tagged_env_vars)
        self.pins = {name.removeprefix("pip+"): v for name, v in self.requirements.items()}
        self.variables: dict[str, str] = {}
        self._own_commits = conf.project == "rnnbench"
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
        pins = self.pins
        index = []
        if self._index:  # torch itself must come from there; what it needs may come from anywhere
            torch = f"torch=={pins['torch']}"
            installer.pip(
                self.folder, "install", "--no-deps", "--default-index", self._index, torch
            )
            index = ["--extra-index-url", self._index]
        numpy = installer.numpy_for(pins["torch"])
        python = self.folder / "bin/python"
        installer.install_pinned(python, pins, *index, numpy, RUNNER, "setuptools")
        installer.note_bare(self.folder)

    def install_project(self, conf: Any, repo: Any, commit_hash: str) -> None:
        if self.installed_commit_hash != commit_hash:
            self.install_commit(repo, commit_hash)

    def install_commit(
        self, repo: Any, commit_hash: str, complete: Callable[[], None] = lambda: None
    ) -> None:
        """`complete` may add files to the checkout before it is built."""
        self.note_installed(None)
        self.build_failure = ""
        self.checkout_project(repo, commit_hash)
        complete()
        try:
            self._install_checkout()
        except installer.InstallError as error:
            self.build_failure = f"commit {commit_hash[:8]} does not build or install: {error}"
            log.error(self.build_failure)
            raise util.ProcessError(["install"], 1, "", str(error)) from None
        self.note_installed(commit_hash)

    def _install_checkout(self) -> None:
        if self._own_commits:
            installer.install_anew(self.folder, self.checkout)
        else:
            install_needs(self.folder, self.checkout, with_project=True, pins=self.pins)

    def run(self, args: list[str], **options: Any) -> Any:
        variables = {**self.asv_variables, "RNNBENCH_ROOT": str(self.checkout)}
        variables["PATH"] = os.pathsep.join([str(self.folder / "bin"), os.environ.get("PATH", "")])
        # uv compiles no bytecode, and without it each import of torch takes ten seconds more.
        variables["PYTHONDONTWRITEBYTECODE"] = ""
        variables["PYTHONPYCACHEPREFIX"] = str(self.folder / "bytecode")
        if not self._own_commits:
            variables["RNNBENCH_PACKAGE"] = str(PACKAGE)
        if is_package(self.checkout):
            variables["RNNBENCH_INSTALLED"] = "1"
        return launch(str(self.folder / "bin/python"), args, variables | self.variables, **options)


Environment = CurrentEnvironment | TorchEnvironment
