"""What is wrong now: the findings, worst first, or else a glance at the results."""

from collections.abc import Callable
from typing import Any

from dash import html

from rnnbench.history.commands import Command
from rnnbench.history.findings.finding import Finding
from rnnbench.history.summary import selection_words
from rnnbench.history.table.lines import choices, sorted_versions
from rnnbench.units import counted

from .. import parts, terms
from ..address import ANY, Address, link
from ..ages import attempt_notice
from ..controls import Controls
from ..finding_card import finding_card, trends_of
from ..live import Snapshot
from . import tradeoff, trends

_PAGE = 8
_STATES: dict[str, tuple[str, Callable[[Finding], bool]]] = {
    ANY: (ANY, lambda finding: True),
    "attention": ("need attention", lambda finding: finding.needs_attention),
    "accepted": ("accepted", lambda finding: bool(finding.accepted)),
    "past": ("in the past", lambda finding: finding.recovered or bool(finding.last_measured)),
    "harmless": ("no regression", lambda finding: not finding.regression),
}
_EXAMPLE = "The recorded example has trends, torch versions, a GPU, and faults that it found."
_ORDERS = {"worst": "worst first", "newest": "newest first", "widest": "most series first"}


def view(snapshot: Snapshot, address: Address) -> list[Any]:
    if snapshot.findings is None:
        for name in address.given:  # they are judged once there are findings to choose among
            address.take(name)
        return [heading(snapshot), at_a_glance(snapshot)]
    controls = Controls(snapshot, address, snapshot.members)
    chosen = _chosen(snapshot, controls)
    shown, pages = parts.paged(chosen, _PAGE, address)
    cards = [finding_card(snapshot, finding) for finding in shown]
    if snapshot.findings and not chosen:
        cards = [parts.card("", html.P("No finding matches all of these choices."))]
    calm = is_calm(snapshot) and address.link() == "?"
    count = f"{len(chosen):,} of " if len(chosen) < len(snapshot.findings) else ""
    count += counted(len(snapshot.findings), "finding")
    bar = html.Div([controls.bar(), html.Span(count, className="muted")], className="filters")
    return [
        heading(snapshot),
        _questions(snapshot) if snapshot.has_rnns else None,
        at_a_glance(snapshot) if calm else None,
        bar if snapshot.findings else None,
        html.Div(cards),
        pages,
    ]


def is_calm(snapshot: Snapshot) -> bool:
    return not any(finding.needs_attention for finding in snapshot.findings or ())


def at_a_glance(snapshot: Snapshot) -> Any:
    """A trend. One run has none yet, but it can rank its variants."""
    trend = trends.choose(snapshot, Address(), 400)
    if trend.points < 2 and snapshot.has_rnns:
        found = tradeoff.choose(snapshot, Address())
        if len(found.ranking.standings) > 1:
            return html.Div([tradeoff.card(found, concluded=True), _after_one_run()])
    return trends.card(snapshot, trend)


def _after_one_run() -> Any:
    return parts.card(
        "What next",
        parts.command(Command("rnnbench dashboard --example"), _EXAMPLE),
        parts.command(Command("rnnbench run HEAD~5..HEAD"), "This gives a trend of your own."),
    )


def _questions(snapshot: Snapshot) -> Any:
    moved = next((one for one in snapshot.findings or () if one.kind == "answer changed"), None)
    links = {
        "CPU against GPU": link("devices"),
        "Which way should I run my model?": link("tradeoff", among="model"),
        "Which framework?": link("tradeoff", among="frameworks"),
        "When did the answer move?": trends_of(snapshot, moved) if moved else link("trends"),
    }
    return html.Div([parts.go(*question) for question in links.items()], className="questions")


def heading(snapshot: Snapshot) -> Any:
    latest = snapshot.latest
    commit = latest["commit"].iloc[latest["position"].argmax()]
    versions = sorted_versions(latest["torch"].unique())
    torch = (
        f"{len(versions)} torch versions"
        if versions[1:]
        else "".join(f"torch {v}" for v in versions)
    )
    machines = choices(latest, "machine")
    where = counted(len(machines), "machine") if machines[1:] else machines[0]
    facts = [f"Latest run: {snapshot.commits['caption'][commit]}", torch, where]
    facts += [f"only {selection_words(snapshot.filters)}"] if snapshot.filters else []
    counts = [
        parts.go(
            [html.Strong(f"{count:,}"), parts.badge(str(verdict), focus=False)],
            link("series", commit=commit[:12], verdict=verdict),
            f"{counted(count, 'series')} of the latest run. {terms.TERMS[str(verdict)]}",
            "count",
        )
        for verdict, count in latest["verdict"].value_counts(sort=False)[::-1].items()
        if count
    ]
    title, tone = _headline(snapshot)
    top = [html.H1(title, className=tone), html.Div(counts, className="counts")]
    said = html.P(" · ".join(filter(None, facts)), className="muted")
    return html.Div([html.Div(top, className="top"), said, attempt_notice(latest)])


def _headline(snapshot: Snapshot) -> tuple[str, str]:
    if snapshot.findings is None:
        return "Looking through the history…", ""
    if snapshot.failure:
        return f"The findings could not be worked out: {snapshot.failure}", "alarm"
    if urgent := sum(finding.needs_attention for finding in snapshot.findings):
        return f"{counted(urgent, 'finding')} need{'s' if urgent == 1 else ''} attention", "alarm"
    if snapshot.caveats:
        return f"Nothing needs attention, but {', and '.join(snapshot.caveats)}", ""
    return "Nothing needs attention", "calm"


def _chosen(snapshot: Snapshot, controls: Controls) -> list[Finding]:
    findings = snapshot.findings or []
    states = {key: name for key, (name, _) in _STATES.items()}
    holds = _STATES[controls.option("show", "Show", states, fixed=True)][1]
    kinds = {kind: kind for kind in (ANY, *sorted({finding.kind for finding in findings}))}
    kind = controls.option("kind", "Kind", kinds, fixed=True)
    names = ("cell", "variant", "workload") if snapshot.has_rnns else ("benchmark",)
    for column in ("machine", *names):
        controls.narrow(column, optional=True)
    among = set(controls.rows["finding"]) if controls.kept else range(len(findings))
    chosen = [
        finding
        for number, finding in enumerate(findings)
        if number in among and holds(finding) and kind in (ANY, finding.kind)
    ]
    order = controls.option("sort", "Order", _ORDERS, fixed=True)
    if order == "newest":
        chosen.sort(key=lambda finding: _age(snapshot, finding), reverse=True)
    elif order == "widest":
        chosen.sort(key=lambda finding: -finding.count)
    return chosen


def _age(snapshot: Snapshot, finding: Finding) -> tuple[int, int]:
    """By commit, then by version. A fault that was always there is the oldest."""
    if not finding.start:
        return -1, 0
    if finding.axis == "commit":
        return int(snapshot.commits["position"][finding.start]), 0
    stored = (setup.versions.get(finding.axis) for setup in snapshot.setups.values())
    versions = sorted_versions([finding.start, *stored])
    return int(snapshot.rows["position"][finding.row]), versions.index(finding.start)
