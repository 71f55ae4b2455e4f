"""The pieces from which views are built."""

from collections.abc import Mapping, Sequence
from typing import Any

import dash_mantine_components as dmc
import numpy as np
import pandas as pd
from dash import dcc, html

from rnnbench.history.table.lines import choices

from . import theme
from .address import Address

ANY = "all"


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


class Controls:
    """Each choice reads its value from the address, and offers only what the earlier ones leave."""

    def __init__(self, address: Address, rows: pd.DataFrame) -> None:
        self.address, self.rows = address, rows
        self.chosen: dict[str, str] = {}
        self._selects: list[Any] = []

    def option(self, name: str, label: str, options: Mapping[str, str], default: str = "") -> str:
        fallback = default if default in options else next(iter(options), "")
        value = self.address.get(name, "")
        value = value if value in options else fallback
        if len(options) > 1:
            width = min(380, 64 + 7.6 * max(len(label), *map(len, options.values())))
            select = dmc.Select(
                id={"param": name, "was": value},
                label=label,
                value=value,
                data=[{"value": key, "label": text} for key, text in options.items()],
                allowDeselect=False,
                searchable=len(options) > 30,
                limit=200,
                w=width,
                maw="100%",
                className=f"param-{name}",
            )
            self._selects.append(select)
        return value

    def narrow(self, column: str, *preferred: str, optional: bool = False) -> str:
        present = choices(self.rows, column)
        names = [ANY, *present] if optional and len(present) > 1 else present
        default = next((name for name in preferred if name in present), "")
        label = "Environment" if column == "setup" else column.capitalize()
        value = self.option(column, label, {name: name for name in names if name}, default)
        if value in present and (len(present) > 1 or not optional):
            self.rows, self.chosen[column] = self.rows[self.rows[column] == value], value
        return value

    def latest(self, column: str) -> str:
        """The value in the newest of the rows that are left."""
        return (
            str(self.rows[column].iloc[self.rows["measured_at"].argmax()]) if len(self.rows) else ""
        )

    def mask(self, rows: pd.DataFrame) -> np.ndarray:
        keep = np.ones(len(rows), bool)
        for column, value in self.chosen.items():
            keep &= (rows[column] == value).to_numpy()
        return keep

    def apply(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows[self.mask(rows)] if self.chosen else rows

    def bar(self) -> Any:
        return html.Div(self._selects, className="controls")
