"""What a build is."""

from dataclasses import dataclass

from rnnbench.measure.plan import Plan
from rnnbench.runner.builds.environments import Environment
from rnnbench.store.save import Source


class UnavailableError(Exception):
    """An environment can't be made or started. The others can still run."""


@dataclass
class Build:
    env: Environment
    source: Source
    plan: Plan  # with the targets as this build finds them
    is_working_tree: bool = False

    @property
    def name(self) -> str:
        """That of its result file."""
        return f"{self.source.commit[:8]}-{self.env.name}"


class BrokenCommitError(UnavailableError):
    """The environment is there, and the commit doesn't build or install in it."""

    def __init__(self, reason: str, build: Build) -> None:
        super().__init__(reason)
        self.build = build
