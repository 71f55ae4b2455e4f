"""A model's variants as one offline page: the table, speed against error, and the long stream."""

from typing import Any

from dash import dcc, html

from rnnbench.history.variant_table import VariantRow, VariantTable

from . import parts, theme
from .static import whole_page

_LEAST = 1e-9  # where an error of 0 is drawn


def variant_page(target: str, table: VariantTable) -> str:
    cells = table.cells
    listed = parts.table(list(cells[0]), [list(row.values()) for row in cells], "list")
    notes = html.Ul([html.Li(note) for note in table.notes])
    charts = {
        "Speed against error": (_speed_chart(table), "Down and to the right is better."),
        "Error along a stream ten times as long": (_stream_chart(table), ""),
    }
    cards = [
        parts.card(title, dcc.Graph(figure=figure), note=note)
        for title, (figure, note) in charts.items()
        if figure["data"]
    ]
    return whole_page([html.H1(table.advice), parts.card(target, listed, notes), *cards])


def _trace(table: VariantTable, row: VariantRow, **points: Any) -> dict[str, Any]:
    look = theme.marker(table.rows.index(row)) | ({} if row.is_acceptable else {"symbol": "x"})
    name = theme.plain(table.name(row))
    return {
        "type": "scatter",
        "name": name,
        "marker": look | {"size": 11},
        **points,
    }


def _chart(
    traces: list[dict[str, Any]], table: VariantTable, along: dict[str, Any]
) -> theme.Figure:
    budget = table.rows[0].budget
    shapes = [theme.budget_line(budget)] if isinstance(budget, float) else []
    errors = theme.axis("relative error of the outputs", type="log", dtick=1, exponentformat="e")
    return theme.figure(traces, 380, showlegend=True, shapes=shapes, xaxis=along, yaxis=errors)


def _speed_chart(table: VariantTable) -> theme.Figure:
    traces = [
        _trace(
            table,
            row,
            mode="markers",
            x=[row.speedup],
            y=[min(10, max(_LEAST, row.output_error))],
            error_x={"type": "percent", "value": 100 * (row.speedup_margin or 0), "width": 0},
        )
        for row in table.rows
        if row.speedup and row.output_error is not None
    ]
    along = theme.axis(
        "speed over the baseline",
        type="log",
        tickformat=".2~g",
        ticksuffix="×",
        minorloglabels="complete",
    )
    return _chart(traces, table, along)


def _stream_chart(table: VariantTable) -> theme.Figure:
    traces = [
        _trace(
            table,
            row,
            mode="lines+markers",
            x=list(range(1, len(row.stream_errors) + 1)),
            y=[
                error if error is None else min(10, max(_LEAST, error))
                for error in row.stream_errors
            ],
        )
        for row in table.rows
        if row.stream_errors
    ]
    return _chart(traces, table, theme.axis("times the example's length", dtick=1))
