"""What a build is: some code, in an environment."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import metadata
from pathlib import Path

import rnnbench
from rnnbench.measure.plan import Plan, Project
from rnnbench.store.save import Source, result_name

PACKAGE = Path(rnnbench.__file__).resolve().parent
Packages = Mapping[str, str]  # the version of each. Without torch, the one at hand serves.
COMPANIONS = ("torchvision", "torchaudio")  # each works with one build of torch
OF_TORCH = ("torch", *COMPANIONS)


class UnavailableError(Exception):
    """An environment can't be made. The others can still run."""


@dataclass(frozen=True)
class Environment:
    name: str
    python: str
    requirements: Packages
    executable: str
    search_path: Sequence[str] = ()  # where its packages lie
    variables: Mapping[str, str] = field(default_factory=dict)
    tagged_variables: Mapping[str, str] = field(default_factory=dict)  # asv's matrix of them
    rnnbench: Path | None = PACKAGE  # None where a commit of rnnbench is installed in it
    at_hand: bool = False
    threads: int | None = None  # None under plain asv, where RNNBENCH_THREADS tells

    def on_threads(self, threads: int) -> "Environment":
        return replace(self, name=name_on(self.name, threads), threads=threads)

    @property
    def torch(self) -> str | None:
        return torch_in(self.search_path) or self.requirements.get("torch")


def name_on(environment: str, threads: int) -> str:
    """Results on several threads get files of their own."""
    return f"{environment}-threads{threads}" if threads > 1 else environment


def torch_in(search_path: Sequence[str]) -> str | None:
    """As torch names itself. Unlike its metadata, that always tells the build."""
    for found in metadata.distributions(name="torch", path=list(search_path)):
        file = Path(str(found.locate_file("torch/version.py")))
        version = re.search(r"__version__ = '(.+)'", file.read_text()) if file.exists() else None
        return version[1] if version else found.version
    return None


@dataclass
class Build:
    env: Environment
    source: Source
    plan: Plan  # with the targets as this build finds them
    project: Project
    is_working_tree: bool = False
    failure: str = ""  # why it can't be measured, though its environment is there
    follows: Packages = field(default_factory=dict)  # the index's release before a requirement's

    @property
    def name(self) -> str:
        """That of its result file."""
        return result_name(self.source.commit, self.env.name)
