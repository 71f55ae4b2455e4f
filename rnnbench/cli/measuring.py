"""The commands that measure."""

import os
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from rnnbench.cases.series import METRICS, Series
from rnnbench.cli.arguments import case_options, filters_of, threads_of
from rnnbench.cli.lengths import require_lengths
from rnnbench.cli.tracked import Tracked
from rnnbench.errors import UsageError
from rnnbench.history.accepted import Acceptance
from rnnbench.history.compare.comparison import Comparison
from rnnbench.history.table.workloads import series_words
from rnnbench.measure.plan import TIMEOUT, Plan
from rnnbench.measure.tracked import with_budgets, with_scope, with_seq_lens
from rnnbench.runner import selection
from rnnbench.runner.builds.build import Packages
from rnnbench.runner.builds.commits import say_if_dirty
from rnnbench.runner.builds.packages import combinations, in_words
from rnnbench.runner.progress import say_once
from rnnbench.runner.ranges import commits_in
from rnnbench.runner.record import prepare_folder
from rnnbench.runner.run import Outcome, run_commits, run_working_tree
from rnnbench.runner.settings import Settings, machine_facts
from rnnbench.runner.tracked import joined, tracked_at
from rnnbench.store.entries import Entry
from rnnbench.store.location import config_path, project_of, results_folder
from rnnbench.units import counted
from rnnbench.verdicts import PASSING, VERDICTS, with_cause


def enter_project(arguments: Namespace) -> None:
    """From a folder inside a project, what that tracks is meant."""
    project = project_of(Path())
    if project and config_path(project) and not (arguments.target or arguments.suite):
        arguments.results = arguments.results and arguments.results.absolute()
        os.chdir(project)


def plan_of(arguments: Namespace, tracked: Sequence[Plan | None] = ()) -> Plan:
    """`tracked` are the plans of commits, which add to the working tree's."""
    filters, of_arguments = dict(filters_of(arguments)), None
    if arguments.target and arguments.suite:
        raise UsageError("give --target or --suite, not both")
    if arguments.target:
        of_arguments = Tracked.of(arguments, Path.cwd()).plan()
        try:  # it may be a tracked series, whose threshold is stored with it
            if project := selection.project_benchmarks(Path.cwd()):
                of_arguments = replace(of_arguments, thresholds=project.thresholds)
        except UsageError as error:
            say_once(f"the project's own thresholds are not used: {error}")
        filters.pop("workload", None)
    elif case_options(arguments):
        raise UsageError("a shape goes with --target; for the built-in variants, use --workload")
    elif any(tracked):
        of_arguments = joined([*tracked, selection.project_benchmarks(Path.cwd())])
    elif not arguments.suite:
        of_arguments = selection.project_benchmarks(Path.cwd())
    if arguments.seq_lens and not of_arguments:
        raise UsageError("--seq-lens goes with --target, or with what a project tracks")
    of_arguments = of_arguments and with_seq_lens(of_arguments, arguments.seq_lens or ())
    plan = selection.choose(Path.cwd(), arguments.suite, of_arguments, filters)
    require_lengths(plan, Path.cwd())
    plan = with_budgets(with_scope(plan, arguments.skip, arguments.also), arguments.budget)
    return replace(plan, interpret_triton=plan.interpret_triton or arguments.interpret_triton)


def _asked(arguments: Namespace) -> str:
    words = [f"--target {place}" for place in arguments.target or ()]
    words = words or [selection.scope(Path.cwd(), arguments.suite)]
    options = {**filters_of(arguments), **{k: [v] for k, v in case_options(arguments).items()}}
    words += [f"--{name.replace('_', '-')} {v}" for name in options for v in options[name]]
    if shard := getattr(arguments, "shard", None):
        words.append("--shard {}/{}".format(*shard))
    return " ".join(words + (["--measure"] if hasattr(arguments, "base") else []))


def settings_of(arguments: Namespace, plan: Plan) -> Settings:
    if threads_of(arguments)[1:] and hasattr(arguments, "base"):
        raise UsageError("both sides get the same threads, so give --threads once")
    only_gpu = all(Series.parse(series).device != "cpu" for series in plan.series)
    return Settings(
        root=Path.cwd(),
        results=results_folder(arguments.results),
        machine=machine_facts(arguments.machine),
        metrics=arguments.metric or METRICS,
        index_url=arguments.index_url or os.environ.get("RNNBENCH_INDEX_URL"),
        timeout=arguments.timeout or TIMEOUT,
        devices_asked_for=bool(arguments.device) or only_gpu,
        asked=_asked(arguments),
        existing=arguments.existing,
        again=getattr(arguments, "again", False),
        threads=threads_of(arguments)[0],
    )


def compare_measured(arguments: Namespace, known: Sequence[Acceptance]) -> Comparison:
    from rnnbench.runner.gate import Question, gate

    names, given = (arguments.base, arguments.head), arguments.target or arguments.suite
    tracked = [None if given else tracked_at(Path.cwd(), name) for name in names]
    question = Question(*names, arguments.threshold, known, arguments.variant or ())
    plan = plan_of(arguments, tracked)
    return gate(question, plan, tracked, arguments.pins, settings_of(arguments, plan))


def run(arguments: Namespace) -> int:
    plan = plan_of(arguments)
    settings = settings_of(arguments, plan)
    environments = combinations(arguments.torch or [], arguments.pins)
    if arguments.index_url and "torch" not in environments[0]:
        raise UsageError("--index-url says where torch comes from, so it goes with --torch")
    if arguments.shard:
        plan = selection.in_shard(plan, arguments.shard)
    if arguments.steps and arguments.range is None:
        raise UsageError("--steps goes with a range of commits, such as v1.0..HEAD")
    given = arguments.range is not None
    commits = commits_in(settings.root, arguments.range, arguments.steps) if given else []
    if arguments.dry_run:
        for commit in commits:
            print(f"commit {commit}", file=sys.stderr)
        _list(plan, settings, environments)
        return 0
    if not plan.series:
        prepare_folder(plan, settings)
        print("This shard holds none of the selected series.")
        return 0
    threads = threads_of(arguments)
    coming = run_working_tree(plan, environments, settings, threads)
    if commits:
        say_if_dirty(settings.root)
        each = (replace(settings, threads=count) for count in threads)
        coming = (
            one
            for of_threads in each
            for one in run_commits(commits, plan, environments, of_threads)
        )
    outcomes = []
    for outcome in coming:
        _tell(outcome, len(environments) * len(threads) > 1)
        outcomes.append(outcome)
    return _conclude(
        outcomes, plan.compared(arguments.variant or ()), settings, bool(arguments.shard)
    )


def _tell(outcome: Outcome, several_environments: bool) -> None:
    def label(environment: str) -> str:
        where = f" in {environment}" if several_environments else ""
        return outcome.commit[:8] + where if outcome.commit else environment

    for why in outcome.unavailable.values():
        tqdm.write(f"rnnbench: {why}", sys.stderr)
    for environment in outcome.measured_already:
        tqdm.write(f"{label(environment)}: measured already")
    for bench in outcome.benches:
        tqdm.write(
            f"{label(bench.build.env.name)}: {bench.build.failure or _summary(bench.results())}"
        )
    if kept := len(outcome.failed_attempts):
        tqdm.write(
            f"Kept {counted(kept, 'earlier value')}, with the failed attempt noted beside each."
        )
    sys.stdout.flush()


def _conclude(
    outcomes: Sequence[Outcome], asked_for: Sequence[str], settings: Settings, is_shard: bool
) -> int:
    """The exit status. Values of `fused` or `reference` alone are none of a user's code."""
    benches = [bench for outcome in outcomes for bench in outcome.benches]
    was_done = any(outcome.measured_already for outcome in outcomes)
    if unavailable := [words for outcome in outcomes for words in outcome.unavailable]:
        print(f"Not measured: {'; '.join(unavailable)}", file=sys.stderr)
    if not (benches or was_done):
        return 2
    if outcomes[0].commit:
        print(f"Stored in {settings.results}. Next: rnnbench report, or rnnbench dashboard")
    elif any(bench.results() for bench in benches):
        source = benches[0].build.source
        said = {"commit": f"commit {source.commit[:8]}", "dirty": "uncommitted changes"}
        marked = "" if source.kind == "commit" else f" (id {source.commit[:8]})"
        what = said.get(source.kind, "no commit") + marked
        print(f"Stored in {settings.results} as a run of {what}. Next: rnnbench dashboard")
    entries = [entry for bench in benches for entry in bench.results(asked_for)]
    found = [measured for entry in entries for measured in entry["metrics"].values()]
    stored = (e for outcome in outcomes for e in outcome.stored if e["series"] in asked_for)
    found += [e["metrics"].get(metric, {}) for e in stored for metric in settings.metrics]
    # A shard may have drawn only series that this machine skips.
    had_nothing = is_shard and not any(measured.get("verdict") == "error" for measured in found)
    if had_nothing or any("value" in measured for measured in found):
        return 0
    print("rnnbench: nothing that was asked for could be measured", file=sys.stderr)
    return 3


def _list(plan: Plan, settings: Settings, environments: list[Packages]) -> None:
    series = settings.expected(plan)
    for one in series:
        print(one, *settings.wanted(plan.narrowed([Series.parse(one)]))[one])
    where = "; ".join(map(in_words, environments))
    print(f"{counted(len(series), 'series')} on {where}", file=sys.stderr)


def _summary(entries: Sequence[Entry]) -> str:
    measured = [metric for entry in entries for metric in entry["metrics"].values()]
    counts = Counter(entry["verdict"] for entry in entries)
    verdicts = ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS if counts[verdict])
    values = counted(sum("value" in metric for metric in measured), "value")
    lines = [f"{values} in {counted(len(entries), 'series')}: {verdicts or 'none'}"]
    notable = [entry for entry in entries if entry["verdict"] not in PASSING]
    for entry in notable[:20]:
        verdict = with_cause(entry["verdict"], entry["cause"])
        lines.append(f"  {series_words(entry['series'], {})}: {verdict}: {entry['reason'][:160]}")
    if len(notable) > 20:
        lines.append(f"  … and {len(notable) - 20} more")
    if paired := sum("relative" in metric for metric in measured):
        lines.append(f"  Timed in turns with a baseline: {counted(paired, 'time')}.")
    if noisy := sum("note" in metric and "relative" not in metric for metric in measured):
        lines.append(f"  Noisy, and marked so: {counted(noisy, 'time')}.")
    return "\n".join(lines)
