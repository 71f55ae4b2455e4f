"""The Dash app. Its callbacks only wire the address to the views."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dash_mantine_components as dmc
import flask
from dash import ALL, ClientsideFunction, Dash, Input, Output, State, dcc, html, no_update

from rnnbench.errors import UsageError
from rnnbench.units import counted

from . import parts, theme
from .address import Address, link, parse
from .live import Live, Snapshot
from .views import compare, data, detail, length, matrix, overview, tradeoff, trends

VIEWS: dict[str, tuple[str, Callable[[Snapshot, Address], list[Any]]]] = {
    "overview": ("Overview", overview.view),
    "trends": ("Trends", trends.view),
    "matrix": ("Verdicts", matrix.view),
    "tradeoff": ("Speed and error", tradeoff.view),
    "length": ("Length", length.view),
    "compare": ("Compare", compare.view),
    "data": ("Data", data.view),
    "detail": ("Detail", detail.view),
}
_FOR_RNNS = ("matrix", "tradeoff", "length")
# Nothing may come from another host.
_POLICY = "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'"


def notices(snapshot: Snapshot) -> list[Any]:
    if not snapshot.notices:
        return []
    listed = [
        html.Li(text.replace(f"{snapshot.folder}{os.sep}", "")) for text in snapshot.notices[:10]
    ]
    title = html.Strong(f"{counted(len(snapshot.notices), 'notice')}; everything else is shown")
    return [html.Div([title, html.Ul(listed)], className="notice", role="status")]


def page(snapshot: Snapshot, address: Address) -> tuple[list[Any], list[Any]]:
    """The navigation and the content."""
    offered = [
        name for name in VIEWS if snapshot.has_rnns or snapshot.rows.empty or name not in _FOR_RNNS
    ]
    name = address.get("view", "") if address.get("view") in offered else "overview"
    tabs = [
        dcc.Link(VIEWS[other][0], href=link(view=other), className="here" * (other == name))
        for other in offered
        if other != "detail" or name == "detail"
    ]
    if snapshot.rows.empty:
        content = [
            html.H1("No results yet."),
            parts.advice("They appear here as soon as they are measured:", "rnnbench run"),
        ]
    else:
        content = VIEWS[name][1](snapshot, address)
    return tabs, [*notices(snapshot), *content]


def create_app(folder: str | os.PathLike[str], prefix: str = "/") -> flask.Flask:
    """A WSGI app for a results folder. A proxy may pass `prefix` on, or strip it."""
    if not Path(folder).is_dir():
        raise UsageError(f"there is no results folder {folder}")
    os.environ["DASH_DISABLE_VERSION_CHECK"] = "true"
    live, prefix = Live(Path(folder)), f"/{prefix.strip('/')}/".replace("//", "/")
    app = Dash(
        __name__,
        title="rnnbench",
        update_title="",
        assets_folder=str(Path(__file__).parent / "assets"),
        requests_pathname_prefix=prefix,
        routes_pathname_prefix="/",
        suppress_callback_exceptions=True,
        enable_mcp=False,
    )
    stores = [dcc.Store(name) for name in ("address", "revision", "shown", "request")]
    header = html.Header([html.Span("rnnbench", className="brand"), html.Nav(id="tabs")])
    waiting = html.Main(html.P("Reading the results…", className="muted"), id="page")
    shell = [
        dcc.Location("url", refresh=False),
        dcc.Interval("poll", 1500),
        *stores,
        header,
        html.Div(id="progress"),
        waiting,
    ]
    app.layout = dmc.MantineProvider(
        shell, theme={"fontFamily": theme.FONT}, forceColorScheme="light"
    )
    _wire(app, live)
    server: flask.Flask = app.server

    @server.get("/rows.csv")
    def download() -> flask.Response:
        chunks = data.csv_chunks(live.snapshot(), flask.request.args.to_dict())
        return flask.Response(
            chunks,
            mimetype="text/csv",
            headers={"Content-Disposition": "attachment; filename=rnnbench.csv"},
        )

    @server.after_request
    def confine(response: flask.Response) -> flask.Response:
        response.headers.update(
            {"Content-Security-Policy": _POLICY, "X-Content-Type-Options": "nosniff"}
        )
        return response

    inner = server.wsgi_app

    def unprefixed(environ: dict[str, Any], start_response: Any) -> Any:
        path = environ.get("PATH_INFO", "")
        if path.startswith(prefix):
            environ["PATH_INFO"] = path[len(prefix) - 1 :]
        elif path and f"{path}/" == prefix:
            return flask.redirect(prefix)(environ, start_response)
        return inner(environ, start_response)

    server.wsgi_app = unprefixed  # type: ignore[method-assign]
    return server


def _wire(app: Dash, live: Live) -> None:
    @app.callback(
        Output("tabs", "children"),
        Output("page", "children"),
        Output("shown", "data"),
        Input("address", "data"),
    )
    def show(asked: dict[str, Any]) -> Any:
        snapshot = live.snapshot()
        tabs, content = page(snapshot, parse(asked["search"]))
        # The key makes the browser build the grid and the charts anew, rather than patch them.
        return (
            tabs,
            html.Div(content, key=f"{asked['search']}{snapshot.revision}"),
            snapshot.revision,
        )

    @app.callback(
        Output("revision", "data"),
        Output("progress", "children"),
        Input("poll", "n_intervals"),
        State("shown", "data"),
    )
    def poll(_: int, shown: int | None) -> Any:
        snapshot = live.snapshot()
        bar = dmc.Progress(
            value=5 + 95 * live.progress,
            size="sm",
            radius=0,
            animated=True,
            **{"aria-label": "Working out findings"},
        )
        stale = shown not in (None, snapshot.revision)
        return snapshot.revision if stale else no_update, bar if snapshot.findings is None else None

    @app.callback(
        Output("grid", "getRowsResponse"),
        Output("row-count", "children"),
        Input("request", "data"),
        prevent_initial_call=True,
    )
    def rows(asked: dict[str, Any]) -> Any:
        found = data.block(live.snapshot(), parse(asked["search"]), max(0, int(asked["start"])))
        return found, counted(found["rowCount"], "row")

    def in_browser(name: str, *wiring: Any, **options: Any) -> None:
        app.clientside_callback(ClientsideFunction("rnnbench", name), *wiring, **options)

    later = {"prevent_initial_call": True}
    selects, charts = {"param": ALL, "was": ALL}, {"chart": ALL}
    in_browser(
        "address", Output("address", "data"), Input("url", "href"), Input("revision", "data")
    )
    in_browser("choose", Input(selects, "value"), State(selects, "id"), **later)
    in_browser("openPoint", Input(charts, "clickData"), State(charts, "figure"), **later)
    in_browser("openRow", Input("grid", "cellDoubleClicked"), **later)
    in_browser(
        "requestRows",
        Output("request", "data"),
        Output("download", "href"),
        Input("grid", "getRowsRequest"),
        **later,
    )
    in_browser("refocus", Input("page", "children"), **later)
