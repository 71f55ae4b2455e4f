"""The Dash app. Its callbacks only wire the address to the views."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import dash_mantine_components as dmc
import flask
from dash import ALL, ClientsideFunction, Dash, Input, Output, State, dcc, html, no_update

from rnnbench.errors import UsageError
from rnnbench.units import counted

from . import parts, theme
from .address import Address, link
from .live import Live, Snapshot
from .views import (
    compare,
    data,
    detail,
    finding,
    length,
    matrix,
    overview,
    series,
    tradeoff,
    trends,
)

# A view with no title has no tab: it belongs to the overview.
VIEWS: dict[str, tuple[str, Callable[[Snapshot, Address], list[Any]]]] = {
    "overview": ("Overview", overview.view),
    "finding": ("", finding.view),
    "series": ("", series.view),
    "trends": ("Trends", trends.view),
    "matrix": ("Verdicts", matrix.view),
    "tradeoff": ("Speed and error", tradeoff.view),
    "length": ("Length", length.view),
    "compare": ("Compare", compare.view),
    "data": ("Data", data.view),
    "detail": ("Detail", detail.view),
}
_FOR_RNNS = ("matrix", "tradeoff", "length")
_MOST_NOTICES = 10
# Nothing may come from another host.
_POLICY = "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'"


def _notices(snapshot: Snapshot, of_link: list[str]) -> Any:
    boxes: list[Any] = [html.P(text, className="notice") for text in of_link[:_MOST_NOTICES]]
    if snapshot.notices:
        texts = [text.replace(f"{snapshot.folder}{os.sep}", "") for text in snapshot.notices]
        title = html.Summary(f"{counted(len(texts), 'notice')}; everything else is shown")
        listed = html.Ul([html.Li(text) for text in texts[:200]])
        boxes.append(html.Details([title, listed], className="notice", open=len(texts) < 3))
    return html.Div(boxes, role="status")


def _offered(snapshot: Snapshot) -> list[str]:
    return [n for n in VIEWS if snapshot.has_rnns or snapshot.rows.empty or n not in _FOR_RNNS]


def _tabs(snapshot: Snapshot, name: str, visited: Mapping[str, str]) -> list[Any]:
    """Each leads back to where the user left it."""
    return [
        html.A(
            VIEWS[other][0],
            id=f"tab-{other}",
            href=link(**Address(visited.get(other, "")).given | {"view": other}),
            className="here" * (other == (name if VIEWS[name][0] else "overview")),
            disable_n_clicks=True,
            **parts.attributes(aria_current="page" * (other == name)),
        )
        for other in _offered(snapshot)
        if VIEWS[other][0] and (other != "detail" or other in visited)
    ]


def _content(snapshot: Snapshot, address: Address, name: str) -> list[Any]:
    if not (snapshot.rows.empty or snapshot.unread):
        return VIEWS[name][1](snapshot, address)
    address.settled |= address.given
    if snapshot.unread:
        title = html.H1(f"Reading {counted(snapshot.unread, 'older commit')}…")
        said = parts.muted("Meanwhile, here is a trend over the newest ones.")
        return [title, said, overview.trend(snapshot)]
    advice = parts.advice("They appear here as soon as they are measured:", "rnnbench run")
    return [html.H1("No results yet."), advice]


def _as_typed(folder: Path) -> Path:
    """As commands name it: short where it lies inside the project, and else in full."""
    folder = folder.absolute()
    return folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder


def create_app(folder: str | os.PathLike[str], prefix: str = "/") -> flask.Flask:
    """A WSGI app for a results folder. A proxy may pass `prefix` on, or strip it."""
    if not Path(folder).is_dir():
        raise UsageError(f"there is no results folder {folder}")
    os.environ["DASH_DISABLE_VERSION_CHECK"] = "true"
    live, prefix = Live(_as_typed(Path(folder))), f"/{prefix.strip('/')}/".replace("//", "/")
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
    header = html.Header([parts.go("rnnbench", "?", className="brand"), html.Nav(id="tabs")])
    early = dcc.Graph(style={"display": "none"})  # the browser loads plotly in the meantime
    waiting = html.Main([html.P("Reading the results…", className="muted"), early], id="page")
    shell = [
        dcc.Location("url", refresh=False),
        dcc.Interval("poll", 1500),
        *stores,
        header,
        html.Div(id="progress"),
        waiting,
    ]
    app.layout = dmc.MantineProvider(
        shell, theme={"fontFamily": theme.FONT}, defaultColorScheme="auto"
    )
    _wire(app, live)
    server: flask.Flask = app.server

    @server.get("/rows.csv")
    def download() -> flask.Response:
        chunks = data.csv_chunks(live.snapshot(), Address(urlencode(flask.request.args.to_dict())))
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
        snapshot, address = live.snapshot(whole=False), Address(asked["search"])
        name = address.choose("view", _offered(snapshot), "overview", fixed=True)
        content = html.Div(_content(snapshot, address, name), id=f"view-{name}")
        # After a choice on the page, those that no longer go with it just give way.
        of_link = [] if asked.get("chosen") else address.notices()
        settled = asked["search"] if of_link else address.link()
        shown = {"asked": asked["search"], "settled": settled, "revision": snapshot.revision}
        tabs = _tabs(snapshot, name, asked.get("visited", {}) | {name: settled})
        return tabs, [_notices(snapshot, of_link), content], shown

    @app.callback(
        Output("revision", "data"),
        Output("progress", "children"),
        Input("poll", "n_intervals"),
        State("shown", "data"),
        State("revision", "data"),
    )
    def poll(_: int, shown: dict[str, Any] | None, told: int | None) -> Any:
        snapshot = live.snapshot(whole=False)
        bar = dmc.Progress(
            value=5 + 95 * live.progress,
            size="sm",
            radius=0,
            animated=True,
            **{"aria-label": "Working out findings"},
        )
        stale = shown is not None and snapshot.revision not in (shown["revision"], told)
        return snapshot.revision if stale else no_update, bar if snapshot.findings is None else None

    @app.callback(
        Output("grid", "getRowsResponse"),
        Output("row-count", "children"),
        Input("request", "data"),
        prevent_initial_call=True,
    )
    def rows(asked: dict[str, Any]) -> Any:
        found = data.block(live.snapshot(), Address(asked["search"]), max(0, int(asked["start"])))
        return found, counted(found["rowCount"], "row")

    def in_browser(name: str, *wiring: Any, **options: Any) -> None:
        app.clientside_callback(ClientsideFunction("rnnbench", name), *wiring, **options)

    later = {"prevent_initial_call": True}
    selects, charts = {"param": ALL, "was": ALL}, {"chart": ALL}
    in_browser(
        "address", Output("address", "data"), Input("url", "href"), Input("revision", "data")
    )
    in_browser("arrive", Input("shown", "data"), **later)
    in_browser("choose", Input(selects, "value"), State(selects, "id"), **later)
    in_browser("openPoint", Input(charts, "clickData"), State(charts, "figure"), **later)
    in_browser("keepLabels", Input(charts, "relayoutData"), **later)
    in_browser("requestRows", Output("request", "data"), Input("grid", "getRowsRequest"), **later)
