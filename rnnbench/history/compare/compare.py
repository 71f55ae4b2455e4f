"""From two sides' rows to a `Comparison`: what changed, and which of that is a regression."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from rnnbench.history.change.answers import answer_in, answers_apart, results_in
from rnnbench.history.change.faults import extent_of, worsening
from rnnbench.history.change.kinds import ANSWER, THRESHOLD
from rnnbench.history.change.noise import with_known_noise
from rnnbench.history.change.values import Paired, along_versions, judge_pairs, side_by_side
from rnnbench.history.change.verdicts import way_of_verdicts
from rnnbench.history.compare.comparison import (
    Comparison,
    Place,
    StillWrong,
    ValuePair,
    VerdictChange,
)
from rnnbench.history.compare.left_out import newer_note, newer_rows, unread_files
from rnnbench.history.compare.operators import operator_changes
from rnnbench.history.compare.pairs import LOST, gap, pair_up
from rnnbench.history.compare.sides import COLUMN_AXES, axis_of, rows_of, value_of
from rnnbench.history.table.attempts import attempt_notes
from rnnbench.history.table.lines import State, label, lacks_reference, passed_over, untimed
from rnnbench.history.table.places import Places
from rnnbench.history.table.samples import Entries
from rnnbench.history.table.setups import setups_of, with_setup
from rnnbench.history.table.workloads import shapes
from rnnbench.verdicts import FAULTY, PASSING, STATUS, UNKNOWN

_ENDS = "_base", ""
# Along these, one side may be slower, or lack a feature, and yet be right.
_CHOICES = ("device", "machine", "variant", "dtype", "threads")
_ONE_PASS = "It was seen in one pass over the versions; `compare --measure` tells if it repeats."


def compare_stored(
    folder: Path,
    rows: pd.DataFrame,
    base: str,
    head: str,
    threshold: float | None = None,
    entries: Entries | None = None,
) -> Comparison:
    """`entries` may have read some of the folder's records already."""
    axis, rows = axis_of(base, head), with_setup(rows)
    tables = [rows_of(rows, axis, name, folder) for name in (base, head)]
    sides = _Sides(entries or Entries(folder), (base, head), tables, measured=False)
    pairs = judge_pairs(with_known_noise(folder, rows, sides.pairs), threshold)
    found = sides.comparison(pairs if axis in COLUMN_AXES else along_versions(pairs), threshold)
    newest = {table["commit"].iloc[table["position"].argmax()] for table in tables if len(table)}
    return replace(found, unread=unread_files(folder, rows, {*newest, *found.commits}))


def compare_measured(
    folder: Path,
    names: Sequence[str],
    tables: Sequence[pd.DataFrame],
    paired: Paired,
    threshold: float | None = None,
) -> Comparison:
    """`tables` are what each side has just measured, and `paired` the times in turns."""
    sides = _Sides(Entries(folder), names, [with_setup(table) for table in tables], measured=True)
    return sides.comparison(judge_pairs(sides.pairs, threshold, paired), threshold)


class _Sides:
    def __init__(
        self, entries: Entries, names: Sequence[str], tables: Sequence[pd.DataFrame], measured: bool
    ) -> None:
        self.names, self.axis, self.measured = names, axis_of(*names), measured
        self.entries, self.like_hardware = entries, self.axis not in _CHOICES
        self.setups = setups_of(tables[0]) | setups_of(tables[1])
        self.shapes = shapes(tables[0]) | shapes(tables[1])
        base, head = (
            rows.assign(waived=passed_over(rows, PASSING), follows=passed_over(rows, FAULTY))
            for rows in (table[~lacks_reference(table)] for table in tables)
        )
        self.places, self.base_commits = Places([base, head], self.axis), base["commit"].unique()
        self.pairs, self.gaps, self.added = pair_up(base, head, self.axis, self.places)
        self.newer = head[:0] if self.axis == "commit" else newer_rows(head, self.pairs)
        self.values: list[ValuePair] = []
        self.verdicts: dict[tuple[Place, str], VerdictChange] = {}  # once for all metrics
        self.unanswered: dict[Place, str] = {}
        self.still_wrong: dict[tuple[str, str], StillWrong] = {}

    def comparison(self, pairs: pd.DataFrame, threshold: float | None) -> Comparison:
        idle = untimed(pairs) | untimed(pairs, "_base")
        notes = (
            ["Kernels under Triton's interpreter are judged, and not timed"] if idle.any() else []
        )
        notes += [*newer_note(self.newer), *attempt_notes(pairs)]
        # Inference code has no training step, and of a fault its verdict tells.
        idle |= ((pairs["waived"] & pairs["waived_base"]) | pairs["follows"]).to_numpy(bool)
        for pair in pairs[~idle].sort_values("file", kind="stable").to_dict("records"):
            self._add(pair)
        faulty = self.added[self.added["verdict"].isin(FAULTY)]
        if len(faulty) and self.axis == "commit" and len(self.base_commits):
            self._add_new_faults(faulty)
        for rows in (faulty, self.newer):
            for row in rows[rows["verdict"] == "wrong"].to_dict("records") if len(rows) else ():
                self._add_still_wrong(row, on_base_too=False)
        changed = {(one.place.series, one.place.where) for one in self.verdicts.values()}
        still_wrong = [one for key, one in self.still_wrong.items() if key not in changed]
        return Comparison(
            self.names[0],
            self.names[1],
            sorted(self.values, key=lambda value: -value.ratio if value.ratio > 0 else 0.0),
            sorted(self.verdicts.values(), key=lambda change: change.place.series),
            self.gaps,
            THRESHOLD if threshold is None else threshold,
            self.measured,
            notes,
            self.unanswered,
            self.shapes,
            sorted(still_wrong, key=lambda fault: (fault.on_base_too, fault.series)),
            pairs["commit"].unique().tolist(),
        )

    def _add(self, pair: pd.Series) -> None:
        before, after = (State.of(pair[f"verdict{end}"], pair[f"cause{end}"]) for end in _ENDS)
        if unjudged := _why_not_judged(pair):
            self.gaps.append(gap(pair, unjudged, self.places))
            return
        place, way = self._place(pair), way_of_verdicts(before, after, self.like_hardware)
        if not before.is_like(after):
            self._add_verdict(pair, VerdictChange(place=place, way=way, base=before, head=after))
        elif after.verdict == "wrong":
            self._add_still_wrong(pair, on_base_too=True)
        if pair["metric"] == "drift" and not {before.verdict, after.verdict} & {*STATUS}:
            self._add_results(pair, place)
        if not pair["comparable"]:
            why = "the benchmark or its shape differs between the two sides"
            self.gaps.append(replace(gap(pair, why, self.places), redefined=True))
        elif after.verdict in STATUS:
            if way != "worse" and before.verdict not in PASSING:  # and yet nothing was measured
                self.gaps.append(gap(pair, f"{after.verdict} on HEAD", self.places))
        elif before.verdict in STATUS:
            why = f"{before.verdict} on BASE, so there is nothing to compare it with"
            self.gaps.append(gap(pair, why + _reason(pair, "_base", ": "), self.places))
        else:
            self.values.append(self._value(pair, place))

    def _add_verdict(self, pair: pd.Series, change: VerdictChange) -> None:
        extent = extent_of(self.entries.of(pair) if change.head.verdict == "wrong" else {})
        whole = replace(change, detail=change.detail or _reason(pair, ""), extent=extent)
        first = self.verdicts.get(key := (change.place, change.outcome), whole)
        self.verdicts[key] = replace(first, metrics=(*first.metrics, pair["metric"]))

    def _add_still_wrong(self, row: pd.Series, on_base_too: bool) -> None:
        key = label(row), self.places.of(row)
        fault = StillWrong(*key, State.of("wrong", row["cause"]), on_base_too)
        self.still_wrong.setdefault(key, fault)

    def _add_new_faults(self, faulty: pd.DataFrame) -> None:
        for pair in side_by_side(faulty, faulty).to_dict("records"):
            place = replace(self._place(pair), sides=(self.base_commits[0], pair["commit"]))
            head = State.of(pair["verdict"], pair["cause"])
            self._add_verdict(pair, VerdictChange(place=place, way="worse", base=None, head=head))

    def _add_results(self, pair: pd.Series, place: Place) -> None:
        old, new = (self.entries.of(pair, end) for end in _ENDS)
        if not (old and new):
            return
        if worse := worsening(old, new):
            change = VerdictChange(place=place, way=worse.way, base=worse.before, head=worse.after)
            self._add_verdict(pair, replace(change, kind=worse.kind, detail=worse.words))
        if not (apart := answers_apart(old, new)).why_not:
            answer = ValuePair(
                place=place,
                way="worse" if apart.is_worse else "same",
                detail=apart.words if apart.has_moved else "",
                metric=ANSWER,
                unit="relative distance",
                base=0.0,
                head=apart.distance,
                ratio=math.nan,
                margin=apart.rounding,
                outcome="answer changed" if apart.has_moved else "same",
                answer=results_in(new),
            )
            self.values.append(answer)
            if apart.left_out:
                self.unanswered[place] = apart.left_out
        elif answer_in(old) or answer_in(new):
            self.unanswered[place] = apart.why_not

    def _value(self, pair: pd.Series, place: Place) -> ValuePair:
        is_rescaled = pair["paired"] and not self.measured
        value = ValuePair(
            place=place,
            way=pair["way"] if self.like_hardware else "same",
            detail=_ONE_PASS if pair["way"] == "unclear" else "",
            metric=pair["metric"] if pd.notna(pair["metric"]) else "",
            unit=pair["unit"],
            base=pair["value_base"],
            head=pair["value"],
            ratio=pair["ratio"],
            margin=pair["margin"],
            outcome=pair["outcome"],
            measured=(pair["measured_base"], pair["measured"]) if is_rescaled else None,
            threshold=pair["threshold"],
            paired=bool(pair["paired"]),
        )
        if value.outcome not in ("slower", "faster"):
            return value
        old, new = (self.entries.operators(pair, end) for end in _ENDS)
        ratio = value.ratio if self.measured else None
        return replace(value, operators=operator_changes(old, new, ratio))

    def _place(self, pair: pd.Series) -> Place:
        base, head = (self.setups[pair[f"setup{end}"]] for end in _ENDS)
        also = {} if self.axis == "environment" else base.differences(head)
        if pair["commit_base"] != pair["commit"]:
            also["commit"] = pair["commit_base"][:8], pair["commit"][:8]
        words = [f"{name} {old} → {new}" for name, (old, new) in also.items() if name != self.axis]
        sides = pair["commit_base"], pair["commit"]
        if self.axis != "commit":
            old, new = (
                setup.versions.get(self.axis) or value_of(name)
                for setup, name in zip((base, head), self.names)
            )
            sides = f"{self.axis}={old}", f"{self.axis}={new}"
        where, torch = self.places.of(pair), head.versions.get("torch", "")
        return Place(label(pair), pair["machine"], where, ", ".join(words), sides, torch)


def _why_not_judged(pair: pd.Series) -> str:
    both = pair["verdict_base"], pair["verdict"]
    if UNKNOWN in both:
        return LOST
    if pd.isna(pair["metric"]) and "unsupported" in both:  # asv also skips what a filter left out
        return "skipped"
    if both[0] == both[1] and both[1] in STATUS:
        return f"{both[1]} on both sides{_reason(pair, '', ': ')}"
    return ""


def _reason(pair: pd.Series, ending: str, lead: str = "") -> str:
    return lead + pair[f"reason{ending}"] if pd.notna(pair[f"reason{ending}"]) else ""
