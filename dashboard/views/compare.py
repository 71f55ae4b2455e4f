"""Two commits, versions of a package, devices, variants or the like, side by side."""

import math
from collections.abc import Callable
from typing import Any

import pandas as pd
from dash import html

from rnnbench.errors import UsageError
from rnnbench.history.accepting import with_accepted
from rnnbench.history.change.kinds import WORSE
from rnnbench.history.commands import compare_command
from rnnbench.history.compare import wording
from rnnbench.history.compare.compare import compare_stored
from rnnbench.history.compare.comparison import Comparison, ValuePair, VerdictChange
from rnnbench.history.compare.sides import COLUMN_AXES, rows_of
from rnnbench.history.table.lines import choices
from rnnbench.history.table.setups import stored_versions
from rnnbench.history.table.workloads import series_words
from rnnbench.units import counted

from .. import parts, terms
from ..address import ANY, Address
from ..ages import commit_line
from ..comparison_table import Row, comparison_table
from ..controls import Controls
from ..live import Snapshot, remembered

_PAGE, _LONGEST_PAGE = 50, 500  # a page grows to hold the regressions
_COMMITS_COUNT = 2  # times as much as versions, in choosing what to open on
_OPEN = 15  # a list that is longer than this starts folded
_SHOWN = {ANY: ANY, "changed": "what changed"}
_ORDERS: dict[str, tuple[str, Callable[[Row], float | str]]] = {
    "worst": ("regressions first", lambda row: 0),
    "falling": ("largest ratio first", lambda row: -_ratio(row, 0)),
    "rising": ("smallest ratio first", lambda row: _ratio(row, math.inf)),
    "name": ("by series", lambda row: row.place.series),
}


@remembered
def _sides(snapshot: Snapshot) -> dict[str, dict[str, str]]:
    """For each kind that has two or more, its sides, newest first."""
    captions = snapshot.commits["caption"][::-1]
    kinds = {"commit": {commit[:12]: caption for commit, caption in captions.items()}}
    named = stored_versions(snapshot.setups.values())
    named |= {axis: choices(snapshot.current, axis) for axis in COLUMN_AXES if axis != "commit"}
    kinds |= {
        kind: {f"{kind}={name}": name for name in values[::-1]} for kind, values in named.items()
    }
    return {kind: sides for kind, sides in kinds.items() if len(sides) > 1}


@remembered
def _richest_kind(snapshot: Snapshot) -> str:
    """Commits, unless the two newest versions of a package have far more to compare."""
    shared = {
        kind: min(len(_head_rows(snapshot, kind, side)) for side in list(sides)[:2])
        * (_COMMITS_COUNT if kind == "commit" else 1)
        for kind, sides in _sides(snapshot).items()
        if kind == "commit" or (kind not in COLUMN_AXES and snapshot.has_rnns)
    }
    return max(shared, key=shared.__getitem__, default="")


def _pick_sides(snapshot: Snapshot, controls: Controls) -> tuple[str, str, str]:
    """A link's sides say of which kind they are, and may give a hash of any length."""
    given, kinds = controls.address.given, _sides(snapshot)
    for name in {"base", "head"} & given.keys():
        hashes = [
            commit
            for commit in kinds.get("commit", ())
            if commit.startswith(given[name][:12].lower())
        ]
        given[name] = hashes[0] if len(hashes) == 1 else given[name]
    implied = [k for k, sides in kinds.items() if {given.get("base"), given.get("head")} & {*sides}]
    names = {
        kind: f"{kind.removesuffix('s')}s" if kind in COLUMN_AXES else f"{kind} versions"
        for kind in kinds
    }
    sides = kinds[
        kind := controls.option("kind", "Compare", names, [*implied, _richest_kind(snapshot)][0])
    ]
    order = list(sides)
    after = order.index(given["head"]) if given.get("head") in sides else 0
    base = controls.option("base", "Base", sides, order[(after + 1) % len(order)])
    return kind, base, controls.option("head", "Head", sides)


def view(snapshot: Snapshot, address: Address) -> list[Any]:
    if not _sides(snapshot):
        text = "There is one run so far. Measure another commit to compare with it:"
        tool = "rnnbench" if snapshot.has_rnns else "asv"
        return [parts.advice(text, f"{tool} run HEAD~2..HEAD")]
    controls = Controls(snapshot, address)
    kind, base, head = _pick_sides(snapshot, controls)
    names = ("cell", "variant", "workload") if snapshot.has_rnns else ("benchmark",)
    for column in ("machine", *names):
        if column != kind:
            controls.narrow(column, optional=True)
    kept = tuple((column, names[0]) for column, names in controls.kept.items())
    try:
        found = _compared(snapshot, base, head, kept)
    except UsageError as error:  # the filters leave nothing of one side
        return [controls.bar(), parts.card("Nothing to compare", html.P(str(error)))]
    rows = _listed(found, controls)
    regressions = sum(row.regression for row in rows)
    shown, pages = parts.paged(rows, min(max(_PAGE, regressions), _LONGEST_PAGE), address)
    heads = controls.apply(_head_rows(snapshot, kind, head))
    note = "A dot marks the ratio of head to base, and a bar its noise."
    note += f" {terms.SHOWN_TIMES}" if any(value.measured for value in found.values) else ""
    title = counted(len(found.rows), "comparison")
    title = f"{len(rows):,} of {title}" if len(rows) < len(found.rows) else title
    table = parts.card(title, comparison_table(snapshot, found, shown, heads), pages, note=note)
    commits = snapshot.commits.loc[list(found.commits)]
    machine = dict(kept).get("machine", "")
    command = compare_command(snapshot.folder, base, head, controls.kept, machine)
    return [
        controls.bar(),
        html.H1(wording.conclusion(found), className="alarm" if found.exit_status == 1 else ""),
        commit_line(snapshot, commits, "are among them") if kind != "commit" else None,
        parts.muted(" ".join([wording.sensitivity(found), *(f"{said}." for said in found.notes)])),
        parts.muted(" ".join(wording.answer_lines(found))),
        html.Div([html.P(line, className="notice") for line in wording.other_differences(found)]),
        parts.command(command, "The same in a terminal."),
        _still_wrong(found),
        table if found.rows else None,
        _not_compared(found),
    ]


def _listed(found: Comparison, controls: Controls) -> list[Row]:
    rows = found.rows
    if controls.option("show", "Show", _SHOWN, fixed=True) != ANY:
        rows = [row for row in rows if isinstance(row, VerdictChange) or row.outcome != "same"]
    order = controls.option(
        "sort", "Order", {key: ordering[0] for key, ordering in _ORDERS.items()}, fixed=True
    )
    return sorted(sorted(rows, key=_gravity), key=_ORDERS[order][1])


def _still_wrong(found: Comparison) -> Any:
    if not found.still_wrong:
        return None
    lines = [
        [wording.place_words(found, one), parts.badge(*one.state), wording.still_wrong_words(one)]
        for one in found.still_wrong
    ]
    title = html.Summary(f"{wording.STILL_WRONG}: {counted(len(lines), 'series')}")
    table = parts.table(["series", "verdict", "where"], lines, "list")
    return html.Details([title, table], className="card", open=len(lines) <= _OPEN)


def _not_compared(found: Comparison) -> Any:
    groups = []
    for ending, gaps in wording.gap_groups(found).items():
        names = [f"{series_words(gap.series, found.shapes)} {gap.metric}" for gap in gaps]
        listed = html.Pre("\n".join(names))
        groups.append(html.Details([html.Summary(wording.gap_line(found, ending, gaps)), listed]))
    title = f"Not compared: {counted(len(found.not_compared), 'value')}"
    return parts.card(title, html.Div(groups, className="gaps")) if groups else None


@remembered
def _compared(
    snapshot: Snapshot, base: str, head: str, kept: tuple[tuple[str, str], ...]
) -> Comparison:
    controls = Controls(snapshot, Address())
    for column, name in kept:
        controls.keep(column, [name])
    rows = snapshot.rows
    if "=" not in base and snapshot.current["metric"].notna().all():
        # Only another project's noise is told from the commits around these.
        commits = [
            commit for commit in snapshot.commits.index.tolist() if commit.startswith((base, head))
        ]
        rows = rows[rows["position"].isin(snapshot.commits["position"][commits])]
    rows = controls.apply(rows)
    found = compare_stored(snapshot.folder, rows, base, head, entries=snapshot.entries)
    return with_accepted(found, snapshot.folder, snapshot.accepted, snapshot.rows)


def _gravity(row: Row) -> tuple[bool, int, float]:
    if isinstance(row, VerdictChange):
        return not row.regression, 0, 0.0
    size = abs(math.log(row.ratio)) if row.ratio > 0 else 0.0
    unmoved = 3 if row.unit == "seconds" else 4
    rank = 1 if row.outcome in WORSE else unmoved if row.outcome == "same" else 2
    return not row.regression, rank, -size


def _ratio(row: Row, otherwise: float) -> float:
    return row.ratio if isinstance(row, ValuePair) and row.ratio > 0 else otherwise


@remembered
def _head_rows(snapshot: Snapshot, kind: str, head: str) -> pd.DataFrame:
    """Each series' newest rows on HEAD."""
    if kind != "commit":
        # Two environments may have one setup, of which only the newer row is current.
        rows = snapshot.rows if kind == "environment" else snapshot.current
        return rows_of(rows, kind, head, snapshot.folder)
    commit = next(commit for commit in snapshot.commits.index.tolist() if commit.startswith(head))
    return snapshot.rows[snapshot.rows["commit"] == commit]
