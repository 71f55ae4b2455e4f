"""`compare --measure`: builds two commits or versions of a package, and measures both."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from rnnbench.errors import UsageError
from rnnbench.history.compare.comparison import Comparison, Gap
from rnnbench.history.compare.sides import COLUMN_AXES, axis_of, value_of
from rnnbench.measure.plan import Plan
from rnnbench.runner.bench import open_bench, open_together
from rnnbench.runner.builds.build import BrokenCommitError, Build, UnavailableError
from rnnbench.runner.builds.commits import say_if_dirty
from rnnbench.runner.builds.packages import in_words, one_of_each
from rnnbench.runner.builds.source import working_source
from rnnbench.runner.builds.working import working_environment
from rnnbench.runner.gate.pair import Question, measure_pair
from rnnbench.runner.gate.tracked import as_named_by
from rnnbench.runner.ranges import commit_named
from rnnbench.runner.selection import require_target
from rnnbench.runner.settings import Settings


def gate(
    question: Question,
    plan: Plan,
    tracked: Sequence[Plan | None],
    pins: Sequence[str],
    settings: Settings,
) -> Comparison:
    """`tracked` is what BASE and HEAD themselves track. Both sides get the `pins`."""
    axis, names = axis_of(question.base, question.head), (question.base, question.head)
    if axis in COLUMN_AXES and axis != "commit":
        raise UsageError(
            f"--measure is for commits and versions of a package; for a {axis}, `run` on each "
            "and then `compare`"
        )
    try:
        with ExitStack() as stack:
            if axis == "commit":
                plans = [as_named_by(plan, own) for own in tracked]
                builds = _commits(names, plans, pins, settings, stack)
            else:
                sides = [[f"{axis}=={value_of(name)}", *pins] for name in names]
                builds = _versions(sides, plan, settings)
            with open_together(
                *(open_bench(build, settings.timeout) for build in builds)
            ) as benches:
                return measure_pair(benches, question, settings)
    except UnavailableError as error:
        advice = ". Fix that, or compare a commit that builds" * isinstance(
            error, BrokenCommitError
        )
        expected = settings.expected(replace(plan, series=question.compared(plan)))
        gaps = [Gap(series, "", f"{error}{advice}") for series in expected]
        return Comparison(*names, not_compared=gaps, threshold=question.threshold, measured=True)


def _commits(
    names: Sequence[str],
    plans: Sequence[Plan],
    pins: Sequence[str],
    settings: Settings,
    stack: ExitStack,
) -> list[Build]:
    builder = replace(settings.commits, lending=False)  # a commit that deletes its target fails
    commits, builds = [commit_named(settings.root, name) for name in names], []
    builder.require_subject(plans[1])
    say_if_dirty(settings.root)
    packages = builder.with_matrix(one_of_each(pins))
    for commit, plan, place in zip(commits, plans, ("gate/base", "gate/head")):
        print(f"Building {commit[:8]}", file=sys.stderr)
        builds.append(stack.enter_context(builder.build(commit, plan, packages, place)))
    return builds


def _versions(sides: Sequence[Sequence[str]], plan: Plan, settings: Settings) -> list[Build]:
    versions = list(map(one_of_each, sides))
    for target in plan.places:
        require_target(settings.root, target)
    source, builds = working_source(settings.root, plan, [settings.results]), []
    for packages in versions:
        print(f"Preparing {in_words(packages)}", file=sys.stderr)
        env = working_environment(
            settings.root, plan, packages, settings.index_url, settings.existing
        )
        builds.append(Build(env, source, plan))
    return builds
