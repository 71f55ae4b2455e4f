"""The pieces from which views are built."""

from collections.abc import Sequence
from typing import Any

import dash_mantine_components as dmc
from dash import dcc, html

from . import theme


def card(title: str, *children: Any, note: str = "") -> Any:
    heading = [html.H2(title)] * bool(title) + [html.P(note, className="muted")] * bool(note)
    return html.Section([*heading, *children], className="card")


def graph(figure: theme.Figure, name: str) -> Any:
    style = {"height": f"{figure['layout']['height']}px"}
    return dcc.Graph(id={"chart": name}, figure=figure, config=theme.CONFIG, style=style)  # type: ignore[arg-type]


def command(text: str) -> Any:
    copy = dmc.CopyButton("Copy", value=text, copiedChildren="Copied", size="xs", variant="default")
    return html.Div([html.Code(text), copy], className="command")


def advice(text: str, line: str) -> Any:
    return card("", html.P(text), command(line))


def badge(verdict: str, text: str = "") -> Any:
    mark = html.Span(theme.MARKS.get(verdict, ""), className="mark")
    return html.Span(
        [mark, text or verdict], className=f"badge {verdict if verdict in theme.MARKS else ''}"
    )


def table(headers: Sequence[str], rows: Sequence[Sequence[Any]], name: str = "") -> Any:
    head = html.Thead(html.Tr([html.Th(header, scope="col") for header in headers]))
    body = html.Tbody([html.Tr([html.Td(cell) for cell in row]) for row in rows])
    return html.Div(html.Table([head, body], className=name), className="scroll", tabIndex=0)


def commit_link(link: Any, text: str) -> Any:
    safe = isinstance(link, str) and link.startswith("https://")
    return html.A(text, href=link, target="_blank", rel="noreferrer") if safe else text
