"""Verdicts: variants against a package's versions, devices or dtypes."""

from typing import Any

import pandas as pd
from dash import html

from rnnbench.cases.series import Filters
from rnnbench.history.commands import Command, release
from rnnbench.history.summary import newest_verdicts
from rnnbench.history.table.lines import sorted_versions
from rnnbench.history.table.setups import by_setup, versions_of
from rnnbench.history.table.workloads import series_words

from .. import parts, terms
from ..address import ANY, Address, link, point_link
from ..ages import age_mark, attempt_notice, commit_line, with_ages
from ..controls import Controls
from ..live import Snapshot

_COLUMNS = {"device": "devices", "dtype": "dtypes"}
_MORE = {
    "torch": Command("rnnbench run --torch 2.13.0 --torch 2.14.0", ("2.13.0", "2.14.0")),
    "device": Command("rnnbench run --device cuda"),
    "dtype": Command("rnnbench run --suite standard"),
}


def view(snapshot: Snapshot, address: Address) -> list[Any]:
    controls = Controls(snapshot, address, snapshot.current[snapshot.current["metric"].notna()])
    axes, stored = controls.axes() | _COLUMNS, controls.packages()
    across = controls.option(
        "across", "Across", axes, max(stored, key=lambda p: len(stored[p]), default="")
    )
    if across not in _COLUMNS:
        controls.along(across)
    for column in ("machine", "cell", "workload", *(name for name in _COLUMNS if name != across)):
        controls.narrow(column, optional=True)
    controls.narrow_versions(across, optional=True)
    series = with_ages(newest_verdicts(controls.rows))
    series["column"] = series[across] if across in _COLUMNS else versions_of(series, across)
    cards = []
    for machine, of_machine in series.groupby("machine", observed=True):
        # Packages that only change along with the columns need no table of their own.
        pooled = bool(of_machine.groupby("column", observed=True)["setup"].nunique().max() > 1)
        rest = {
            name: setup.apart_from(across) if pooled else ""
            for name, setup in snapshot.setups.items()
        }
        for others, part in of_machine.groupby(by_setup(of_machine, rest), observed=True):
            title = ", ".join(filter(None, [machine if snapshot.many_machines else "", others]))
            cards.append(
                parts.card(title or "Verdicts", _table(snapshot, part, across, controls.kept))
            )
    verdicts = series["verdict"].sort_values(ascending=False).unique()
    note = "Each cell shows the worst verdict among its series, and opens those that have it."
    key = html.Div([*map(parts.badge, verdicts), parts.muted(note)], className="marks")
    page = [
        controls.bar(),
        commit_line(snapshot, series),
        attempt_notice(series),
        key,
        html.Div(cards),
    ]
    if series["column"].nunique() < 2 and across in _MORE:
        text = f"To see other {axes[across]} beside this one:"
        page.append(parts.card("", html.P(text), parts.command(_MORE[across])))
    return page


def _table(snapshot: Snapshot, series: pd.DataFrame, across: str, kept: Filters) -> Any:
    series = series.sort_values("verdict", kind="stable")
    columns = sorted_versions(series["column"].unique())
    worst = series.groupby("variant", observed=True)["verdict"].max()
    groups = series.groupby(["variant", "column"], observed=True)
    sizes, counts = groups.size(), groups["verdict"].value_counts().to_dict()
    chosen = {name: values[0] for name, values in kept.items() if name != "setup"}
    cells = {
        key: _cell(
            snapshot, row, counts[*key, row["verdict"]], sizes[key], chosen | _own(row, across)
        )
        for row in groups.tail(1).to_dict("records")
        for key in [(row["variant"], row["column"])]
    }
    rows = [
        [
            parts.term(variant, terms.VARIANTS.get(variant, "")),
            *(cells.get((variant, c)) or html.Small("not run") for c in columns),
        ]
        for variant in worst.sort_values(ascending=False, kind="stable").index
    ]
    return parts.table(["variant", *_headers(snapshot, series, columns, across)], rows, "matrix")


def _headers(
    snapshot: Snapshot, series: pd.DataFrame, columns: list[str], across: str
) -> list[Any]:
    """Under each stands all else in which its newest run differs from the other columns'."""
    last = series.sort_values("position").drop_duplicates("column", keep="last").set_index("column")
    setups = {column: snapshot.setups[last["setup"][column]] for column in columns}
    varying = {n for setup in setups.values() for n in setup.differences(setups[columns[0]])} - {
        across
    }
    headers = []
    for column, setup in setups.items():
        facts = {**setup.versions, **setup.others}
        also = [f"{name} {facts[name]}" for name in sorted(varying & facts.keys())]
        also += [f"at {last['commit'][column][:7]}"] if last["commit"].nunique() > 1 else []
        build = html.Span(column.removeprefix(release(column)), className="build")
        headers.append([release(column), build, html.Small(", ".join(also))])
    return headers


def _own(row: pd.Series, across: str) -> dict[str, str]:
    """What the series of this row's cell share."""
    names = ["machine", "setup", "variant", "verdict", *([across] if across in _COLUMNS else [])]
    return {name: row[name] for name in names}


def _cell(
    snapshot: Snapshot, worst: pd.Series, count: int, total: int, shared: dict[str, str]
) -> Any:
    cause = [worst["cause"]] if pd.notna(worst["cause"]) else []
    share = f"{count} of {total}" if count < total else f"all {total}"
    notes = ", ".join([*cause, share] if total > 1 else cause)
    meaning = " ".join(map(terms.meaning, [worst["verdict"], *cause]))
    name = f"{series_words(worst['series'], snapshot.shapes)} at {worst['commit'][:8]}"
    shown = [parts.badge(worst["verdict"], focus=False), html.Small(notes), age_mark(worst)]
    target = point_link(worst)
    if count > 1:
        name, target = f"{count:,} series, such as {name}", link("series", commit=ANY, **shared)
    return parts.go(shown, target, f"{worst['verdict']}: {meaning}\n{name}")
