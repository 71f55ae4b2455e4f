"""Each form's time, memory and error over sequence length."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pandas as pd
from dash import html

from rnnbench.cases.series import ERROR_METRICS, FIRST_CALL
from rnnbench.history.compare.lengths import Overtaking, contenders, overtakings, with_lengths
from rnnbench.history.compare.ranking import ERROR_OF, rank
from rnnbench.history.table.lines import TRACK, latest_of, numbered, untimed
from rnnbench.units import counted, metric_words, readable
from rnnbench.verdicts import PASSING

from .. import parts, terms, theme
from ..address import Address
from ..ages import attempt_notice, commit_line, with_ages
from ..controls import Controls
from ..length_chart import length_chart
from ..live import Snapshot, remembered

_NOTE = "Bands show noise, and ✕ is a wrong result, which overtakes nothing."


@remembered
def _over_lengths(snapshot: Snapshot) -> tuple[pd.DataFrame, pd.Series]:
    """The rows of what has several lengths, and for each how many of those were timed."""
    rows = with_lengths(snapshot.standing, snapshot.shapes)
    chart = pd.Series(numbered(rows, [*TRACK, "cell", "sizes", "dtype", "device"]), rows.index)
    rows = rows[rows["length"].groupby(chart).transform("nunique") > 1]
    timed = rows["length"].where(rows["metric"].isin(ERROR_OF) & (rows["status"] == "ok"))
    return rows, timed.groupby(chart).transform("nunique")


def view(snapshot: Snapshot, address: Address) -> list[Any]:
    rows, richness = _over_lengths(snapshot)
    if rows.empty:
        text = "Nothing here was measured at two lengths with all other sizes equal. This is:"
        return [parts.advice(text, "rnnbench run --suite standard --cell gla")]
    controls = Controls(snapshot, address, rows)
    controls.richness = richness
    controls.narrow_machine()
    for column in ("cell", "sizes", "dtype", "device"):
        controls.narrow(column)
    controls.narrow_versions()
    controls.narrow_hardware()
    time = controls.metric(list(ERROR_OF))
    error = ERROR_OF[time]
    rows = with_ages(latest_of(controls.rows, ["variant", "length", "metric"]))
    numbers = theme.variant_numbers(rows["variant"])
    heights = {time: 420, "memory": 300, error: 300}
    heights |= {FIRST_CALL: 300} if (rows["metric"] == FIRST_CALL).any() else {}
    cards = [
        _card(rows[rows["metric"] == metric], metric, numbers, height, address)
        for metric, height in heights.items()
    ]
    note = f"{_NOTE} {terms.SHOWN_TIMES}" if rows["paired"].any() else _NOTE
    return [
        controls.bar(),
        html.H1(_headline(snapshot, rows, time) or controls.title()),
        commit_line(snapshot, rows, "are faded"),
        attempt_notice(rows),
        html.P([*controls.title(), *parts.explained(f" · {note}")], className="muted"),
        cards[0],
        html.Div(cards[1:], className="columns"),
        *_left_out(rows[rows["metric"].isin([time, "memory", error])]),
    ]


def _headline(snapshot: Snapshot, rows: pd.DataFrame, time: str) -> str:
    """The fastest at the greatest length, against its baseline or else the runner-up."""
    length = contenders(rows[rows["metric"] == time])["length"].max()
    ranking = rank(snapshot.entries, rows[rows["length"] == length], time)
    right = [one for one in ranking.standings if one.is_eligible]
    if len(right) < 2:
        return ""
    best = rows.loc[right[0].row]
    usual = right[0].to_baseline.other if right[0].to_baseline else ""
    other = next((one for one in right if one.variant == usual), right[1])
    fastest = f"{best['variant']} takes {readable(best['shown'], 'seconds')}"
    older = ", at another commit" if rows["commit"][other.row] != best["commit"] else ""
    against = f"{other.variant}{older}: {other.to_fastest.words}"
    return f"At {counted(length, 'step')}, {fastest}; {against}."


def _card(
    rows: pd.DataFrame, metric: str, numbers: dict[str, int], height: int, address: Address
) -> Any:
    title = parts.term(metric_words(metric).capitalize())
    if not (rows["status"] == "ok").any():
        return parts.card(title, html.P("Not measured.", className="muted"))
    crossings, said = [], []
    if metric not in ERROR_METRICS and contenders(rows)["variant"].nunique() > 1:
        crossings = overtakings(rows)
        said = _sentences(crossings) or [
            "No form takes the lead or passes its baseline by more than noise."
        ]
    chart = parts.graph(length_chart(rows, numbers, crossings, height), f"length-{metric}", address)
    return parts.card(title, chart, html.Ul(list(map(html.Li, said)), className="said"))


def _sentences(crossings: Sequence[Overtaking]) -> list[str]:
    winners = defaultdict(list)
    for one in crossings:
        winners[one.loser, one.behind_at, one.ahead_at, one.clear_at].append(one.winner)
    return [
        f"{' and '.join(names)} overtake{'s' if len(names) == 1 else ''} {loser} "
        f"between {behind:,} and {ahead:,} steps"
        f"{f', by more than noise from {clear:,}' if clear > ahead else ''}."
        for (loser, behind, ahead, clear), names in winners.items()
    ]


def _left_out(rows: pd.DataFrame) -> list[Any]:
    is_outdated = rows["faulty_at"].notna() & rows["verdict"].isin(PASSING)
    since = "Another run, of commit " + rows["faulty_at"].astype("str").str[:8] + ", is faulty."
    rows = rows.assign(
        verdict=rows["verdict"].mask(untimed(rows), "not timed").mask(is_outdated, "outdated"),
        reason=rows["reason"].astype(object).mask(is_outdated, since),
    ).sort_values("length")
    groups = rows[~rows["verdict"].isin(PASSING)].groupby(["variant", "verdict"], observed=True)
    lines = [
        [
            parts.term(variant, terms.VARIANTS.get(variant, "")),
            parts.badge(verdict),
            ", ".join(f"{length:,}" for length in group["length"].unique()),
            html.Span(next(iter(group["reason"].dropna()), ""), className="reason"),
        ]
        for (variant, verdict), group in groups
    ]
    table = parts.table(["variant", "verdict", "at these lengths", "first reason"], lines, "list")
    return [parts.card("Left out of the ranking", table)] if lines else []
