"""The pieces from which views are built. assets/page.js brings their `data-` attributes to life."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import pandas as pd
from dash import dcc, html

from rnnbench.history.commands import Command
from rnnbench.history.table.workloads import series_words
from rnnbench.store.entries import Shape
from rnnbench.units import counted, readable
from rnnbench.verdicts import with_cause

from . import terms, theme
from .address import Address, link
from .zoom import zoomed

_Item = TypeVar("_Item")
_KEPT_END = 14  # characters
_IN_PROSE = (
    "shown time",
    "series",
    "drift",
    "floor",
    "limit",
    "noise",
    "baseline",
    "paired",
    "unpaired",
)


def attributes(**values: object) -> dict[str, Any]:
    """`data_tip=…` as `data-tip`. Empty ones are left out."""
    return {name.replace("_", "-"): value for name, value in values.items() if value}


def term(word: Any, meaning: str | None = None, className: str = "term") -> Any:
    """A word that explains itself on hover and focus, if there is anything to say of it."""
    meaning = terms.meaning(word) if meaning is None else meaning
    if not meaning:
        return word if className == "term" else html.Span(word, className=className)
    return html.Span(word, className=className, tabIndex=0, **attributes(data_tip=meaning))


def explained(text: str, names: Mapping[str, str] | None = None) -> list[Any]:
    """A sentence in which the terms, and these further `names`, explain themselves once."""
    known = {word: terms.TERMS[word] for word in _IN_PROSE} | terms.CAUSES
    known |= {name.lower(): meaning for name, meaning in (names or {}).items()}
    words = "|".join(map(re.escape, sorted(known, key=len, reverse=True)))
    pieces = re.split(rf"(?<![\w-])({words})(?![\w-])", text, flags=re.IGNORECASE)
    return [term(p, known.pop(p.lower(), "")) if n % 2 else p for n, p in enumerate(pieces) if p]


def go(text: Any, href: str, tip: str = "", className: str = "", **more: str) -> Any:
    facts = attributes(data_tip=tip, className=className, **more)
    return html.A(text, href=href, disable_n_clicks=True, **facts)


def back(text: str, view: str, className: str = "") -> Any:
    """A link to a view as the reader left it: with its choices, its scroll and its focus."""
    current = "page" if className == "here" else ""
    return go(text, link(view), className=className, data_back="true", aria_current=current)


def cut(name: str) -> Any:
    """Where it doesn't fit, it loses its middle."""
    ends = [html.Span(name[:-_KEPT_END]), html.Span(name[-_KEPT_END:])]
    return html.Span(ends, className="cut", style={"--end": f"{_KEPT_END}ch"})


def time(row: pd.Series) -> Any:
    """The shown time, above the measured one where they differ."""
    shown, measured = (readable(row[name], "seconds") for name in ("shown", "value"))
    return shown if shown == measured else [shown, html.Small(f"measured {measured}")]


def problems(texts: Sequence[str]) -> Any:
    if not texts:
        return None
    title = html.Summary(f"{counted(len(texts), 'notice')}; everything else is shown")
    listed = html.Ul([html.Li(text) for text in texts[:200]])
    return html.Details([title, listed], className="notice", open=len(texts) < 3)


def series_name(label: str, shapes: Mapping[str, Shape], href: str) -> Any:
    meanings = terms.series_meanings(label, shapes).items()
    tip = "\n".join(f"{name}: {meaning}" for name, meaning in meanings)
    return go(series_words(label, shapes), href, tip)


def muted(text: str, names: Mapping[str, str] | None = None) -> Any:
    return html.P(explained(text, names), className="muted")


def card(title: Any, *children: Any, note: str = "") -> Any:
    heading = [html.H2(title) if title else None, muted(note) if note else None]
    return html.Section([*heading, *children], className="card")


def graph(figure: theme.Figure, name: str, address: Address | None = None) -> Any:
    """With an `address`, the legend hides lines, and the chart can be zoomed.

    The legend is made of buttons, which the keyboard reaches: one for each trace with a `swatch`.
    """
    hidden = _hidden(address) if address else []
    traces = [t | {"visible": t.get("legendgroup") not in hidden} for t in figure["data"]]
    layout = figure["layout"] | {"showlegend": False}
    layout = zoomed(layout, name, address) if address else layout | {"dragmode": False}
    plot = dcc.Graph(
        id={"chart": name},
        figure={"data": traces, "layout": layout},
        config=theme.CONFIG,  # type: ignore[arg-type]
        style={"height": f"{layout['height']}px"},
    )
    listed = [t for t in traces if t.get("swatch")] * figure["layout"].get("showlegend", False)
    listed.sort(key=lambda trace: "meta" not in trace)
    legend = html.Div([_entry(trace, hidden, address) for trace in listed], className="legend")
    said = "Chart. The arrow keys move between its points, and Enter opens one."
    keys = attributes(aria_label=said, data_focus=name)
    return html.Div([legend, html.Div(plot, className="chart", tabIndex=0, role="group", **keys)])


def _hidden(address: Address) -> list[str]:
    with suppress(ValueError, TypeError):
        return [str(name) for name in json.loads(address.take("hide") or "[]")]
    address.refuse("hide", "all lines are shown")
    return []


def _entry(trace: Mapping[str, Any], hidden: list[str], address: Address | None) -> Any:
    name, look = trace["legendgroup"], trace["swatch"]
    swatch = html.I(className=f"swatch {look['symbol']}", style={"color": look["color"]})
    tip = attributes(data_tip=terms.VARIANTS.get(name) or terms.meaning(name))
    if address is None or "meta" not in trace:
        return html.Span([swatch, name], **tip, **attributes(tabIndex="0" if tip else ""))
    others = sorted({*hidden} ^ {name})
    change = json.dumps({"hide": json.dumps(others) if others else ""})
    pressed = str(name not in hidden).lower()
    facts = attributes(data_set=change, aria_pressed=pressed, data_focus=f"line-{name}")
    return html.Button([swatch, name], **tip, **facts)


def command(line: Command, purpose: str = "") -> Any:
    copy = html.Button("Copy", **attributes(data_copy=line.text))
    said = " ".join(filter(None, [purpose, line.note]))
    pieces = re.split(r"(?<= )(--[a-z-]+)", line.text.replace("; rnnbench ", ";\nrnnbench "))
    words = [html.Span(piece) if n % 2 else piece for n, piece in enumerate(pieces)]  # flags
    box = html.Div([html.Code(words), copy], className="command")
    return html.Div([html.P(said, className="muted") if said else None, box], className="run")


def advice(text: str, line: str) -> Any:
    return card("", html.P(text), command(Command(line)))


def badge(verdict: str, cause: object = "", focus: bool = True) -> Any:
    """Inside a link, which takes the focus itself, pass `focus=False`."""
    cause = cause if isinstance(cause, str) else ""
    words = [
        html.Span(theme.MARKS.get(verdict, "")),
        html.Span(with_cause(verdict, cause), className="word"),
    ]
    tip = " ".join(filter(None, map(terms.meaning, (verdict, cause)))) if focus else ""
    return term(words, tip, f"badge {verdict}" if verdict in theme.MARKS else "badge")


def table(headers: Sequence[Any], rows: Sequence[Sequence[Any]], name: str = "") -> Any:
    """On a narrow screen, the rows of a table with the `name` "list" wrap."""
    titles = [term(header) if isinstance(header, str) else header for header in headers]
    head = html.Thead(html.Tr([html.Th(title, scope="col") for title in titles]))
    body = html.Tbody([html.Tr([html.Td(cell) for cell in row]) for row in rows])
    return html.Div(html.Table([head, body], className=name), className="scroll")


def paged(items: Sequence[_Item], size: int, address: Address) -> tuple[Sequence[_Item], Any]:
    """The items of the address's page, and the links to the pages around it."""
    pages = max(1, math.ceil(len(items) / size))
    page = int(address.choose("page", [str(n) for n in range(pages)], "0", fixed=True))
    shown = items[page * size : (page + 1) * size]
    span = f"{page * size + 1:,} to {page * size + len(shown):,} of {len(items):,}"

    def step(text: str, to: int) -> Any:
        """At either end it still takes the focus."""
        if not 0 <= to < pages:
            return html.Span(text, tabIndex=-1, className="ended", **attributes(data_focus=text))
        return go(text, address.link(page=str(to)), data_focus=text)

    steps = [
        step("← Previous", page - 1),
        html.Span(span, className="muted"),
        step("Next →", page + 1),
    ]
    return shown, html.Div(steps, className="pages") if pages > 1 else None


def commit_link(url: Any, text: str) -> Any:
    safe = isinstance(url, str) and url.startswith("https://")
    return html.A(text, href=url, target="_blank", rel="noreferrer") if safe else text
