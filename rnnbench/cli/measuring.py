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
from rnnbench.cli.arguments import case_options, filters_of
from rnnbench.cli.tracked import Tracked
from rnnbench.errors import UsageError
from rnnbench.history.accepted import Acceptance
from rnnbench.history.compare.comparison import Comparison
from rnnbench.history.table.workloads import series_words
from rnnbench.measure.plan import TIMEOUT, Plan
from rnnbench.runner import run as running
from rnnbench.runner import selection
from rnnbench.runner.backfill import backfill
from rnnbench.runner.builds.commits import say_if_dirty
from rnnbench.runner.builds.packages import Packages, combinations, in_words
from rnnbench.runner.gate.tracked import joined, tracked_at
from rnnbench.runner.measurements import has_metric
from rnnbench.runner.ranges import commits_in
from rnnbench.runner.settings import Settings
from rnnbench.store.entries import Entry
from rnnbench.store.location import results_folder
from rnnbench.units import counted
from rnnbench.verdicts import PASSING, VERDICTS, with_cause


def plan_of(arguments: Namespace, tracked: Sequence[Plan | None] = ()) -> Plan:
    """`tracked` are the plans of commits, which add to the working tree's."""
    filters, own = dict(filters_of(arguments)), None
    if arguments.target and arguments.suite:
        raise UsageError("give --target or --suite, not both")
    if arguments.target:
        own = Tracked.of(arguments, Path.cwd()).plan()
        filters.pop("workload", None)
    elif case_options(arguments):
        raise UsageError("a shape goes with --target; for the built-in variants, use --workload")
    elif any(tracked):
        own = joined([*tracked, selection.project_benchmarks(Path.cwd())])
    plan = selection.choose(Path.cwd(), arguments.suite, own, filters)
    return replace(plan, interpret_triton=plan.interpret_triton or arguments.interpret_triton)


def _asked(arguments: Namespace) -> str:
    words = [f"--target {arguments.target}"] if arguments.target else []
    words = words or [selection.scope(Path.cwd(), arguments.suite)]
    options = {**filters_of(arguments), **{k: [v] for k, v in case_options(arguments).items()}}
    words += [f"--{name.replace('_', '-')} {v}" for name in options for v in options[name]]
    if shard := getattr(arguments, "shard", None):
        words.append("--shard {}/{}".format(*shard))
    return " ".join(words + ["--measure"] * hasattr(arguments, "base"))


def settings_of(arguments: Namespace, plan: Plan) -> Settings:
    only_gpu = all(Series.parse(series).device != "cpu" for series in plan.series)
    return Settings(
        root=Path.cwd(),
        results=results_folder(arguments.results),
        metrics=arguments.metric or METRICS,
        machine=arguments.machine,
        index_url=arguments.index_url or os.environ.get("RNNBENCH_INDEX_URL"),
        timeout=arguments.timeout or TIMEOUT,
        devices_asked_for=bool(arguments.device) or only_gpu,
        asked=_asked(arguments),
        existing=arguments.existing,
    )


def compare_measured(arguments: Namespace, known: Sequence[Acceptance]) -> Comparison:
    from rnnbench.runner.gate.gate import gate
    from rnnbench.runner.gate.pair import Question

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
        settings.prepare_folder(plan)
        print("This shard holds none of the selected series.")
        return 0
    if commits:
        return _backfill(commits, plan, environments, settings)
    outcome = running.run(plan, environments, settings)
    for environment, entries in outcome.entries.items():
        print(f"{environment}: {_summary(entries)}")
    if kept := len(outcome.failed_attempts):
        print(f"Kept {counted(kept, 'earlier value')}, with the failed attempt noted beside each.")
    if any(outcome.entries.values()):
        said = {"commit": f"commit {outcome.source.commit[:8]}", "dirty": "uncommitted changes"}
        what = said.get(outcome.source.kind, "no commit")
        marked = "" if outcome.source.kind == "commit" else f" (id {outcome.source.commit[:8]})"
        print(f"Stored in {settings.results} as a run of {what}{marked}. Next: rnnbench dashboard")
    if outcome.unavailable:
        print(f"Not measured: {'; '.join(outcome.unavailable)}", file=sys.stderr)
    return 0 if outcome.entries else 2


def _backfill(
    commits: list[str], plan: Plan, environments: list[Packages], settings: Settings
) -> int:
    say_if_dirty(settings.root)
    usable = False
    for point in backfill(commits, plan, environments, settings):
        usable |= not point.unavailable
        if point.unavailable:
            tqdm.write(f"rnnbench: {point.trouble}", sys.stderr)
            continue
        said = point.trouble or (_summary(point.entries) if point.entries else "measured already")
        where = f" with {in_words(point.packages)}" * (len(environments) > 1)
        tqdm.write(f"{point.source.commit[:8]}{where}: {said}")
    if usable:
        print(f"Stored in {settings.results}. Next: rnnbench report, or rnnbench dashboard")
    return 0 if usable else 2


def _list(plan: Plan, settings: Settings, environments: list[Packages]) -> None:
    series = settings.expected(plan)
    for one in series:
        print(one, *(metric for metric in settings.metrics if has_metric(one, metric)))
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
