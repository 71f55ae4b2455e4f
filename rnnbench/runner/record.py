"""Measures builds, and saves as it goes. Every command that measures only chooses the builds."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from rnnbench import hardware
from rnnbench.history.change.noise import sigmas_for
from rnnbench.history.change.values import threshold_for
from rnnbench.measure.plan import Plan
from rnnbench.measure.tracking import describe, metrics_of
from rnnbench.runner.baselines import Baselines, chained, recording_turns
from rnnbench.runner.bench import Bench, Key, timed_in_both
from rnnbench.runner.builds.packages import in_words
from rnnbench.runner.builds.source import fresh_source, working_source
from rnnbench.runner.imported import versions_in
from rnnbench.runner.progress import progress, say_once
from rnnbench.runner.settings import Settings
from rnnbench.runner.turns import Effort, Estimate, in_turns
from rnnbench.store.entries import Entry, changed_parts, is_whole, parts_in_words, with_metrics
from rnnbench.store.files import keep_out_of_git
from rnnbench.store.records import FailedAttempt
from rnnbench.store.save import read_record, save, save_benchmarks, save_machine

DECIDING = Effort(stages=5, restarts=3, seconds=0.7, fewest_pairs=12, new_servers=True)


# Asks for turns until it is clear whether each of these series got slower than its threshold.
Deciding = Mapping[str, float]


@dataclass
class Recorded:
    estimates: dict[Key, Estimate] = field(default_factory=dict)  # of the last build over the first
    failed_attempts: set[FailedAttempt] = field(default_factory=set)  # where a value was kept


def record(
    benches: Sequence[Bench], settings: Settings, deciding: Deciding | None = None
) -> Recorded:
    """Each later build takes turns with the first. What a bench has is not measured again."""
    with measured(benches, settings) as recorded:
        if timed := [bench for bench in benches if bench.timed()]:
            _relate(timed, settings, deciding, recorded)
    return recorded


@contextmanager
def measured(benches: Sequence[Bench], settings: Settings) -> Iterator[Recorded]:
    """Takes the rounds. Their times count as finished once the block is."""
    recorded, finished = Recorded(), False
    for bench in benches:
        prepare_folder(bench.build.plan, settings)
        _leave_out_absent(bench, settings)
    try:
        for number in range(settings.rounds):
            _take_round(benches, number, settings, recorded)
        yield recorded
        finished = True
    finally:  # also after Ctrl-C
        for bench in benches:
            _save(bench, bench.wanted if finished else bench.unsaved, settings, recorded, finished)


def prepare_folder(plan: Plan, settings: Settings) -> None:
    if (hidden := settings.root / ".asv") in settings.results.absolute().parents:
        keep_out_of_git(hidden)
    save_machine(settings.results, settings.machine)
    benchmarks = [describe(plan, metric) for metric in metrics_of(plan)]
    save_benchmarks(settings.results, {benchmark["name"]: benchmark for benchmark in benchmarks})


def _leave_out_absent(bench: Bench, settings: Settings) -> None:
    absent = {} if settings.devices_asked_for else {s: bench.absence(s) for s in bench.wanted}
    bench.wanted = {
        series: metrics for series, metrics in bench.wanted.items() if not absent.get(series)
    }
    if any(absent.values()) and hardware.has_gpu():
        say_once(f"the series for this machine's GPU are left out: {max(absent.values())}")


def _take_round(
    benches: Sequence[Bench], number: int, settings: Settings, recorded: Recorded
) -> None:
    """The first measures everything once. The later ones only sharpen the times."""
    every = dict.fromkeys(series for bench in benches for series in bench.wanted)
    label = "; ".join(dict.fromkeys(in_words(bench.build.env.requirements) for bench in benches))
    for series in progress(list(every), f"{label}, round {number + 1}"):
        for bench in benches:
            if series in bench.wanted:
                bench.measure(series)
            if not number:
                _save(bench, bench.unsaved, settings, recorded)
    for bench in benches:
        _save(bench, bench.unsaved, settings, recorded)


def _relate(
    benches: Sequence[Bench], settings: Settings, deciding: Deciding | None, recorded: Recorded
) -> None:
    def keep(baseline: Bench) -> None:
        with measured([baseline], replace(settings, asked="")):
            pass

    first, *later = benches
    Baselines(first, settings, keep).relate(first.timed(), sparing=deciding is not None)
    for bench in later:
        keys = timed_in_both(first, bench)
        recorded.estimates = _turns([first, bench], keys, deciding)
        for key, estimate in recorded.estimates.items():
            is_alike = first.entries[key[0]].get("shape") == bench.entries[key[0]].get("shape")
            if is_alike and bench.build.name != first.build.name:
                its_own = first.known(*key).get("relative")
                bench.set_relative(key, chained(estimate, first.build.name, its_own))
        if deciding is None:
            alone = [key for key in bench.timed() if "relative" not in bench.known(*key)]
            Baselines(bench, settings, keep).relate(alone)


def _turns(
    sides: Sequence[Bench], keys: list[Key], deciding: Deciding | None
) -> dict[Key, Estimate]:
    if deciding is None:
        return recording_turns(sides, keys, lambda _, found: found.change)
    keys = [key for key in keys if key[0] in deciding]

    def is_open(key: Key, found: Estimate, stage: int) -> bool:
        """A time that may be past the threshold is measured again before it counts."""
        margin, limit = (
            sigmas_for(len(keys)) * found.error,
            math.log1p(threshold_for(key[1], deciding[key[0]])),
        )
        return found.change + margin > limit and (stage == 0 or found.change - margin < limit)

    return in_turns(sides, keys, DECIDING, is_open)


def _save(
    bench: Bench,
    series: Collection[str],
    settings: Settings,
    recorded: Recorded,
    finished: bool = False,
) -> None:
    build, entries = bench.build, bench.to_store(series)
    bench.unsaved = set()
    if not entries:
        return
    if build.is_working_tree and build.source.kind == "commit":  # it may have been edited since
        build.source = working_source(settings.root, build.plan, [settings.results])
    for metric in (measured for entry in entries for measured in entry["metrics"].values()):
        if "rounds" in metric and not finished:
            metric["unfinished"] = True
    if not settings.again:
        entries = _beside_stored(bench, entries, settings)
    recorded.failed_attempts.update(
        save(settings.results, settings.run_of(build, finished), entries)
    )


def _beside_stored(bench: Bench, entries: list[Entry], settings: Settings) -> list[Entry]:
    """A result on other packages is another result, and must not replace the stored one."""
    build, kept, changes = bench.build, [], dict[str, tuple[str, str]]()
    stored = read_record(settings.machine_folder / f"{build.name}.jsonl").by_key()
    for entry in entries:
        metrics = []
        for metric in entry["metrics"]:
            old = stored.get((entry["series"], entry["method"], metric), {})
            is_there = old and is_whole(old["metrics"][metric])
            # One that failed at once could not tell its packages.
            if is_there and "packages" in old and "packages" not in entry:
                entry["packages"] = versions_in(build.env, old["packages"])
            if is_there and (differing := changed_parts(old, entry)):
                changes |= differing
            else:
                metrics.append(metric)
        kept.append(with_metrics(entry, metrics))
    commit, changed = build.source.commit[:8], parts_in_words(changes)
    if changes and not build.project.is_past:
        say_once(f"{commit} is stored already, before {changed}, so this is a run of its own")
        build.source = fresh_source("dirty", f"{commit} after {changed}")
        return entries
    if changes:
        say_once(f"{commit} keeps what was stored before {changed}; see `run RANGE --again`")
    return kept
