"""From two sides' rows to a `Comparison`: what changed, and which of that is a regression."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Literal

import pandas as pd

from rnnbench.cases.series import Metric
from rnnbench.history.accepted import Acceptance, known_fault
from rnnbench.history.compare.comparison import (
    THRESHOLD,
    Comparison,
    Outcome,
    Paired,
    Place,
    ValuePair,
    VerdictChange,
)
from rnnbench.history.compare.noise import with_known_noise
from rnnbench.history.compare.operators import OperatorChange, operator_changes
from rnnbench.history.compare.pairs import gap, judge_pairs, pair_up
from rnnbench.history.compare.sides import axis_of, rows_of
from rnnbench.history.table.lines import State, label, lacks_reference, passed_over, untimed
from rnnbench.history.table.places import Places
from rnnbench.history.table.samples import operators_of, read_entries
from rnnbench.history.table.setups import setups_of, with_setup
from rnnbench.history.table.workloads import shapes
from rnnbench.store.entries import Entry
from rnnbench.verdicts import FAULTY, PASSING, STATUS, UNKNOWN

_ENDS = "_base", ""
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
    sides = _Sides((base, head), [rows_of(rows, axis, name, folder) for name in (base, head)])
    pairs = judge_pairs(with_known_noise(folder, rows, sides.pairs), threshold)
    stored = cache(lambda file: operators_of(read_entries(folder / file)))

    def operators(pair: pd.Series) -> tuple[OperatorChange, ...]:
        keys = [(pair[f"file{e}"], pair[f"params{e}"].removeprefix("series=")) for e in _ENDS]
        old, new = (stored(file).get((own, pair["metric"])) for file, own in keys)
        return operator_changes(old, new)

    return _comparison(sides, pairs, threshold, accepted, operators)


def compare_measured(
    names: Sequence[str],
    tables: Sequence[pd.DataFrame],
    entries: Sequence[Sequence[Entry]],
    paired: Paired,
    threshold: float = THRESHOLD,
    accepted: Sequence[Acceptance] = (),
) -> Comparison:
    """`tables` and `entries` are what each side has just measured, `paired` the times in turns."""
    sides = _Sides(names, [with_setup(table) for table in tables])
    counted = list(map(operators_of, entries))

    def operators(pair: pd.Series) -> tuple[OperatorChange, ...]:
        base, head = (own.get((label(pair), pair["metric"])) for own in counted)
        return operator_changes(base, head, pair["ratio"])

    pairs = judge_pairs(sides.pairs, threshold, paired)
    return replace(_comparison(sides, pairs, threshold, accepted, operators), measured=True)


class _Sides:
    def __init__(self, names: Sequence[str], tables: Sequence[pd.DataFrame]) -> None:
        self.names, self.axis = names, axis_of(*names)
        self.setups = setups_of(tables[0]) | setups_of(tables[1])
        self.shapes = shapes(tables[0]) | shapes(tables[1])
        base, head = (
            rows.assign(waived=passed_over(rows, PASSING), follows=passed_over(rows, FAULTY))
            for rows in (own[~lacks_reference(own)] for own in tables)
        )
        self.places = Places([base, head], self.axis)
        self.pairs, self.gaps = pair_up(base, head, self.axis, self.places)

    def place(self, pair: pd.Series) -> Place:
        base, head = (self.setups[pair[f"setup{end}"]] for end in _ENDS)
        also = {} if self.axis == "environment" else base.differences(head)
        if pair["commit_base"] != pair["commit"]:
            also["commit"] = pair["commit_base"][:8], pair["commit"][:8]
        words = [f"{name} {old} → {new}" for name, (old, new) in also.items() if name != self.axis]
        sides = (
            base.versions.get(self.axis, pair["commit_base"]),
            head.versions.get(self.axis, pair["commit"]),
        )
        return Place(label(pair), pair["machine"], self.places.of(pair), ", ".join(words), sides)


def _comparison(
    sides: _Sides,
    pairs: pd.DataFrame,
    threshold: float,
    accepted: Sequence[Acceptance],
    operators: Callable[[pd.Series], tuple[OperatorChange, ...]],
) -> Comparison:
    strict, gaps = sides.axis not in _OTHER_HARDWARE, list(sides.gaps)
    idle = untimed(pairs) | untimed(pairs, "_base")
    notes = ["Kernels under Triton's interpreter are judged, and not timed"] * bool(idle.any())
    # Inference code has no training step, and of a fault its verdict tells.
    idle |= (pairs["waived"] & pairs["waived_base"]).to_numpy(bool) | pairs["follows"].to_numpy(
        bool
    )
    values: list[ValuePair] = []
    verdicts: dict[tuple[Place, State, State], VerdictChange] = {}  # once for all metrics
    for pair in (
        pairs[~idle].sort_values("ratio", ascending=False, kind="stable").to_dict("records")
    ):
        before, after = (State.of(pair[f"verdict{end}"], pair[f"cause{end}"]) for end in _ENDS)
        if unjudged := _why_not_judged(pair):
            lost, own = (
                UNKNOWN in (before.verdict, after.verdict),
                gap(pair, unjudged, sides.places),
            )
            gaps.append(replace(own, lost_verdict=lost, redefined=not pair["comparable"]))
            continue
        place = sides.place(pair)
        if not before.is_like(after):
            failing = after.verdict in FAULTY or (strict and after.verdict == "unsupported")
            excuse = known_fault(accepted, place.series, pair["torch"], after)
            detail = f"accepted: {excuse}" if excuse else _reason(pair, "")
            regression = before.verdict in PASSING and failing and not excuse
            change = VerdictChange(place, before, after, regression, detail)
            verdicts.setdefault((place, before, after), change)
        if after.verdict in STATUS:
            if before.verdict not in PASSING:  # no regression, and yet nothing was measured
                gaps.append(gap(pair, f"{after.verdict} on HEAD", sides.places))
        elif before.verdict in STATUS:
            why = f"{before.verdict} on BASE, so there is nothing to compare it with"
            gaps.append(gap(pair, why + _reason(pair, "_base", ": "), sides.places))
        else:
            metric: Metric | Literal[""] = pair["metric"] if pd.notna(pair["metric"]) else ""
            numbers = pair["value_base"], pair["value"], pair["ratio"], pair["margin"]
            outcome: Outcome = pair["outcome"]
            slower, turns = strict and outcome == "slower", bool(pair["paired"])
            moved = operators(pair) if metric and outcome in ("slower", "faster") else ()
            values.append(
                ValuePair(place, metric, pair["unit"], *numbers, outcome, slower, turns, moved)
            )
    values.sort(key=lambda value: not value.regression)
    changes = sorted(verdicts.values(), key=lambda own: (not own.regression, own.place.series))
    base, head = sides.names
    return Comparison(
        base, head, values, changes, gaps, threshold, notes=notes, shapes=sides.shapes
    )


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
