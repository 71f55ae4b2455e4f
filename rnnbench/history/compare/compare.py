"""From two sides' rows to a `Comparison`: what changed, and which of that is a regression."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

import pandas as pd

from rnnbench.cases.series import Metric
from rnnbench.history.accepted import Acceptance, known_fault
from rnnbench.history.compare.comparison import (
    THRESHOLD,
    Comparison,
    Gap,
    Paired,
    Place,
    ValuePair,
    VerdictChange,
)
from rnnbench.history.compare.noise import with_known_noise
from rnnbench.history.compare.pairs import gap, judge_pairs, pair_up
from rnnbench.history.compare.sides import axis_of, rows_of
from rnnbench.history.table.lines import SERIES, State, label, untimed
from rnnbench.history.table.setups import Setup, setups_of, with_setup
from rnnbench.history.table.workloads import shapes
from rnnbench.verdicts import FAULTY, PASSING, STATUS, UNKNOWN

_OTHER_HARDWARE = ("device", "machine")  # may be slower, or lack a feature, and yet be right


def compare_stored(
    folder: Path,
    rows: pd.DataFrame,
    base: str,
    head: str,
    threshold: float = THRESHOLD,
    accepted: Sequence[Acceptance] = (),
) -> Comparison:
    axis, rows = axis_of(base, head), with_setup(rows)
    sides = [rows_of(rows, axis, name, folder) for name in (base, head)]
    pairs, gaps = pair_up(sides[0], sides[1], axis)
    pairs = judge_pairs(with_known_noise(folder, rows, pairs), threshold)
    return _comparison((base, head), sides, pairs, gaps, threshold, accepted)


def compare_measured(
    names: Sequence[str],
    tables: Sequence[pd.DataFrame],
    paired: Paired,
    threshold: float = THRESHOLD,
    accepted: Sequence[Acceptance] = (),
) -> Comparison:
    """`tables` have what BASE and HEAD have just measured, and `paired` their times in turns."""
    sides = [with_setup(table) for table in tables]
    pairs, gaps = pair_up(sides[0], sides[1], axis_of(*names))
    pairs = judge_pairs(pairs, threshold, paired)
    return _comparison(names, sides, pairs, gaps, threshold, accepted, measured=True)


def _comparison(
    names: Sequence[str],
    sides: Sequence[pd.DataFrame],
    pairs: pd.DataFrame,
    gaps: list[Gap],
    threshold: float,
    accepted: Sequence[Acceptance],
    measured: bool = False,
) -> Comparison:
    axis = axis_of(*names)
    strict = axis not in _OTHER_HARDWARE
    idle = untimed(pairs) | untimed(pairs, "_base")
    notes = ["Kernels under Triton's interpreter are judged, and not timed"] * bool(idle.any())
    pairs = pairs[~idle].sort_values("ratio", ascending=False, kind="stable")
    places = _places(pairs, setups_of(sides[0]) | setups_of(sides[1]), axis)
    values: list[ValuePair] = []
    verdicts: dict[tuple[Place, State, State], VerdictChange] = {}  # once for all metrics
    for pair, place in zip(pairs.to_dict("records"), places):
        before, after = (
            State.of(pair[f"verdict{end}"], pair[f"cause{end}"]) for end in ("_base", "")
        )
        if unjudged := _why_not_judged(pair):
            gaps.append(gap(pair, unjudged, UNKNOWN in (before.verdict, after.verdict)))
            continue
        if before != after:
            failing = after.verdict in FAULTY or (strict and after.verdict == "unsupported")
            excuse = known_fault(accepted, place.series, pair["torch"], after)
            detail = f"accepted: {excuse}" if excuse else _reason(pair, "")
            regression = before.verdict in PASSING and failing and not excuse
            change = VerdictChange(place, before, after, regression, detail)
            verdicts.setdefault((place, before, after), change)
        if after.verdict in STATUS:
            if before.verdict not in PASSING:  # no regression, and yet nothing was measured
                gaps.append(gap(pair, f"{after.verdict} on HEAD"))
        elif before.verdict in STATUS:
            why = f"{before.verdict} on BASE, so there is nothing to compare it with"
            gaps.append(gap(pair, why + _reason(pair, "_base", ": ")))
        else:
            metric: Metric | Literal[""] = pair["metric"] if pd.notna(pair["metric"]) else ""
            numbers = pair["value_base"], pair["value"], pair["ratio"], pair["margin"]
            slower = strict and pair["outcome"] == "slower"
            values.append(ValuePair(place, metric, pair["unit"], *numbers, pair["outcome"], slower))
    values.sort(key=lambda value: not value.regression)
    changes = sorted(
        verdicts.values(), key=lambda change: (not change.regression, change.place.series)
    )
    known = shapes(sides[0]) | shapes(sides[1])
    return Comparison(names[0], names[1], values, changes, gaps, threshold, measured, notes, known)


def _why_not_judged(pair: pd.Series) -> str:
    both = pair["verdict_base"], pair["verdict"]
    if UNKNOWN in both:
        return "a verdict is unknown, because its record is missing or damaged"
    if not pair["comparable"]:
        return "the benchmark or its shape differs between the two sides"
    if pd.isna(pair["metric"]) and "unsupported" in both:  # asv also skips what a filter left out
        return "skipped"
    if both[0] == both[1] and both[1] in STATUS:
        return f"{both[1]} on both sides{_reason(pair, '', ': ')}"
    return ""


def _reason(pair: pd.Series, ending: str, lead: str = "") -> str:
    return lead + pair[f"reason{ending}"] if pd.notna(pair[f"reason{ending}"]) else ""


def _places(pairs: pd.DataFrame, setups: Mapping[str, Setup], axis: str) -> Iterator[Place]:
    heads = [setups[name] for name in pairs["setup"].unique()]
    varying = {name for setup in heads for name in heads[0].differences(setup)} - {axis}
    several_machines = pairs["machine"].nunique() > 1
    needed = [*SERIES, "metric", "machine", "setup", "setup_base", "commit", "commit_base"]
    for pair in pairs[needed].to_dict("records"):
        base, head = setups[pair["setup_base"]], setups[pair["setup"]]
        also = {} if axis == "environment" else base.differences(head)
        if pair["commit_base"] != pair["commit"]:
            also["commit"] = pair["commit_base"][:8], pair["commit"][:8]
        where = [f"{n} {v}" for n, v in {**head.versions, **head.others}.items() if n in varying]
        yield Place(
            label(pair),
            pair["machine"],
            ", ".join([pair["machine"]] * several_machines + where),
            ", ".join(f"{name} {old} → {new}" for name, (old, new) in also.items() if name != axis),
        )
