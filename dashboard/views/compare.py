"""Two commits, versions of a package, devices, machines or environments, side by side."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import pandas as pd
from dash import html

from rnnbench.cases.series import ERROR_METRICS
from rnnbench.errors import UsageError
from rnnbench.history.accepting import with_accepted
from rnnbench.history.change.kinds import ANSWER, WORSE
from rnnbench.history.commands import compare_command
from rnnbench.history.compare import wording
from rnnbench.history.compare.compare import compare_stored
from rnnbench.history.compare.comparison import Comparison, ValuePair, VerdictChange
from rnnbench.history.compare.sides import COLUMN_AXES, rows_of
from rnnbench.history.table.lines import SERIES, choices, label
from rnnbench.history.table.setups import stored_versions
from rnnbench.units import counted, metric_words

from .. import parts
from ..address import ANY, Address, point_link
from ..controls import Controls
from ..live import Snapshot, remembered

_PAGE, _LONGEST_PAGE = 50, 500  # a page grows to hold the regressions
_HEADERS = ["series", "metric", "base", "head", "ratio", "", "change"]
_Row = ValuePair | VerdictChange


@remembered
def _sides(snapshot: Snapshot) -> dict[str, dict[str, str]]:
    """For each kind that has two or more, its sides, newest first."""
    captions = snapshot.commits["caption"][::-1]
    kinds = {"commit": {commit[:12]: caption for commit, caption in captions.items()}}
    named = stored_versions(snapshot.setups.values())
    named |= {axis: choices(snapshot.current, axis) for axis in COLUMN_AXES if axis != "commit"}
    kinds |= {kind: {f"{kind}={name}": name for name in own[::-1]} for kind, own in named.items()}
    return {kind: sides for kind, sides in kinds.items() if len(sides) > 1}


def _pick_sides(controls: Controls, kinds: dict[str, dict[str, str]]) -> tuple[str, str, str]:
    """A link's sides say of which kind they are, and may give a hash of any length."""
    given = controls.address.given
    for name in {"base", "head"} & given.keys():
        hashes = [
            own for own in kinds.get("commit", ()) if own.startswith(given[name][:12].lower())
        ]
        given[name] = hashes[0] if len(hashes) == 1 else given[name]
    implied = [k for k, sides in kinds.items() if {given.get("base"), given.get("head")} & {*sides}]
    names = {
        kind: f"{kind.removesuffix('s')}s" if kind in COLUMN_AXES else f"{kind} versions"
        for kind in kinds
    }
    sides = kinds[kind := controls.option("kind", "Compare", names, [*implied, ""][0])]
    order = list(sides)
    after = order.index(given["head"]) if given.get("head") in sides else 0
    base = controls.option("base", "Base", sides, order[(after + 1) % len(order)])
    return kind, base, controls.option("head", "Head", sides)


def view(snapshot: Snapshot, address: Address) -> list[Any]:
    if not (kinds := _sides(snapshot)):
        text = "There is one run so far. Measure another commit to compare with it:"
        tool = "rnnbench" if snapshot.has_rnns else "asv"
        return [parts.advice(text, f"{tool} run HEAD~2..HEAD")]
    controls = Controls(snapshot, address)
    kind, base, head = _pick_sides(controls, kinds)
    for column in ("machine", *("cell", "variant", "workload") * snapshot.has_rnns):
        if column != kind:
            controls.narrow(column, optional=True)
    kept = tuple((column, names[0]) for column, names in controls.kept.items())
    # The terminal has no such filter, so it only chooses which rows are listed.
    benchmark = ANY if snapshot.has_rnns else controls.narrow("benchmark", optional=True)
    try:
        found = _compared(snapshot, base, head, kept)
    except UsageError as error:  # the filters leave nothing of one side
        return [controls.bar(), parts.card("Nothing to compare", html.P(str(error)))]
    rows = [row for row in found.rows if benchmark in (ANY, row.place.series.partition("(")[0])]
    rows.sort(key=_gravity)
    regressions = sum(row.regression for row in rows)
    shown, pages = parts.paged(rows, min(max(_PAGE, regressions), _LONGEST_PAGE), address)
    links = _detail_links(controls.apply(_head_rows(snapshot, kind, head)), snapshot, shown)
    reach = _reach(shown)
    lines = [_line(found, row, reach, href) for row, href in zip(shown, links)]
    title = counted(len(rows), "comparison") + f" of {benchmark}" * (benchmark != ANY)
    note = "Regressions come first. A dot marks the ratio of head to base, and a bar its noise."
    filters = {column: [name] for column, name in kept}
    command = compare_command(snapshot.folder, base, head, filters, dict(kept).get("machine", ""))
    gaps = wording.gap_lines(found)
    return [
        controls.bar(),
        html.H1(wording.conclusion(found), className="alarm" * (found.exit_status == 1)),
        parts.muted(" ".join([wording.sensitivity(found), *(f"{said}." for said in found.notes)])),
        parts.muted(" ".join(wording.answer_lines(found))),
        html.Div([html.P(line, className="notice") for line in wording.other_differences(found)]),
        parts.command(command, "The same in a terminal."),
        parts.card(title, parts.table(_HEADERS, lines, "list ratios"), pages, note=note)
        if rows
        else None,
        parts.card("Not compared", html.Ul(list(map(html.Li, gaps)), className="said"))
        if gaps
        else None,
    ]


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
        commits = [own for own in snapshot.commits.index.tolist() if own.startswith((base, head))]
        rows = rows[rows["position"].isin(snapshot.commits["position"][commits])]
    rows = controls.apply(rows)
    found = compare_stored(snapshot.folder, rows, base, head)
    return with_accepted(found, snapshot.folder, snapshot.accepted, snapshot.rows)


def _gravity(row: _Row) -> tuple[bool, int, float]:
    if isinstance(row, VerdictChange):
        return not row.regression, 0, 0.0
    size = abs(math.log(row.ratio)) if row.ratio > 0 else 0.0
    unmoved = 3 if row.unit == "seconds" else 4
    rank = 1 if row.outcome in WORSE else unmoved if row.outcome == "same" else 2
    return not row.regression, rank, -size


def _has_bar(row: ValuePair) -> bool:
    """Errors move by factors beside which no change of a time would show."""
    return row.metric not in ERROR_METRICS and 0 < row.ratio < math.inf


def _reach(rows: Sequence[_Row]) -> float:
    """The log ratio at either end of the bars."""
    ratios = [row.ratio for row in rows if isinstance(row, ValuePair) and _has_bar(row)]
    return 1.15 * max([0.2, *(abs(math.log(ratio)) for ratio in ratios)])


def _line(found: Comparison, row: _Row, reach: float, href: str) -> list[Any]:
    place = row.place
    said = [place.where, f"also {place.also}" * bool(place.also), *row.details]
    if isinstance(row, VerdictChange):
        base = parts.badge(*row.base) if row.base else "absent"
        cells = ["verdict", base, parts.badge(*row.head), "", ""]
        change = row.kind.removeprefix("verdict ")
    else:
        said += map(str, row.operators)
        figures = *wording.value_words(row), wording.ratio_words(row), _bar(row, reach)
        cells = [metric_words(row.metric), *figures]
        change = f"{row.outcome}, unpaired" if wording.is_unpaired(row) else row.outcome
        if row.metric in ERROR_METRICS and row.outcome == "same" and row.base != row.head:
            change = ""  # it moved too little to tell, or its verdict tells of it
    name = parts.series_name(place.series, found.shapes, href)
    mark = parts.term("regression", className="badge wrong") if row.regression else None
    return [
        [name, html.Small(" · ".join(filter(None, said)))],
        *cells,
        [mark, change] if mark else change,
    ]


def _bar(row: ValuePair, reach: float) -> Any:
    if not _has_bar(row):
        return ""
    at, noise = 50 + 50 * math.log(row.ratio) / reach, 50 * math.log1p(row.margin) / reach
    tone = "worse" if row.outcome in WORSE else "same" if row.outcome == "same" else "better"
    return html.Div(
        className=f"ratio {tone}", style={"--at": f"{at:.1f}%", "--noise": f"{noise:.1f}%"}
    )


@remembered
def _head_rows(snapshot: Snapshot, kind: str, head: str) -> pd.DataFrame:
    """Each series' newest rows on HEAD."""
    if kind != "commit":
        return rows_of(snapshot.current, kind, head, snapshot.folder)
    commit = next(own for own in snapshot.commits.index.tolist() if own.startswith(head))
    return snapshot.rows[snapshot.rows["commit"] == commit]


def _detail_links(heads: pd.DataFrame, snapshot: Snapshot, rows: Sequence[_Row]) -> list[str]:
    """Where a series has several setups, it is the one that the row's place names."""
    points = defaultdict(list)
    for point in heads[[*SERIES, "metric", "machine", "setup", "commit"]].to_dict("records"):
        points[label(point), point["machine"]].append(point)

    def likeness(point: pd.Series, row: _Row) -> tuple[int, bool]:
        setup, named = snapshot.setups[point["setup"]], row.place.where.split(", ")
        facts = [f"{name} {own}" for name, own in {**setup.versions, **setup.others}.items()]
        metric = row.metric if isinstance(row, ValuePair) and row.metric != ANSWER else "drift"
        return sum(fact in named for fact in facts), point["metric"] == metric

    return [
        point_link(max(points[row.place.series, row.place.machine], key=partial(likeness, row=row)))
        for row in rows
    ]
