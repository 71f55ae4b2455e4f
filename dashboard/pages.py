"""Each view is one of Dash's pages, with a callback that draws it from the address."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypedDict

import dash
import dash_mantine_components as dmc
from dash import ALL, ClientsideFunction, Dash, Input, Output, State, dcc, html, no_update

from rnnbench.units import counted

from . import parts, theme
from .address import HOME, Address, link
from .live import Live, Snapshot
from .views import (
    compare,
    data,
    detail,
    devices,
    finding,
    length,
    matrix,
    overview,
    series,
    tradeoff,
    trends,
)


class View(NamedTuple):
    title: str
    draw: Callable[[Snapshot, Address], list[Any]]
    needs_rnns: bool = False  # it has nothing to say of another project's results
    tab: str = ""  # the view to whose tab it belongs, if it has none of its own


class Asked(TypedDict):
    """What assets/wiring.js sends when the address or the results have changed."""

    search: str
    chosen: bool  # by a picker, after which the choices that no longer go with it just give way


VIEWS = {
    HOME: View("Overview", overview.view),
    "finding": View("Finding", finding.view, tab=HOME),
    "series": View("Series", series.view, tab=HOME),
    "trends": View("Trends", trends.view),
    "matrix": View("Verdicts", matrix.view, needs_rnns=True),
    "tradeoff": View("Speed and error", tradeoff.view, needs_rnns=True),
    "length": View("Length", length.view, needs_rnns=True),
    "devices": View("CPU and GPU", devices.view, needs_rnns=True),
    "compare": View("Compare", compare.view),
    "data": View("Data", data.view),
    "detail": View("Detail", detail.view),
}
_MOST_NOTICES = 10


def path_of(name: str) -> str:
    return "" if name == HOME else name


def add_to(app: Dash, live: Live) -> None:
    for name, view in VIEWS.items():
        title = f"{view.title} · rnnbench"
        dash.register_page(name, path=f"/{path_of(name)}", title=title, layout=_frame(name))
        _draw_on_request(app, live, name)
    lost = [html.H1("There is no such page."), parts.go("← Overview", link(HOME))]
    dash.register_page("not_found_404", title="rnnbench", layout=html.Main(lost))
    shell = [
        dcc.Interval("poll", 1500),
        *(dcc.Store(name) for name in ("revision", "visited")),
        html.Header([parts.go("rnnbench", link(HOME), className="brand"), html.Nav(id="tabs")]),
        # Until the first poll replaces it, this makes the browser load plotly.
        html.Div(dcc.Graph(style={"display": "none"}), id="progress"),
        dash.page_container,
    ]
    app.layout = dmc.MantineProvider(
        shell, theme={"fontFamily": theme.FONT}, defaultColorScheme="auto"
    )
    _keep_up(app, live)
    _serve_rows(app, live)
    pickers, charts = {"param": ALL, "was": ALL}, {"chart": ALL}
    _in_browser(app, "choose", Input(pickers, "value"), State(pickers, "id"))
    _in_browser(app, "openPoint", Input(charts, "clickData"), State(charts, "figure"))
    _in_browser(app, "zoom", Input(charts, "relayoutData"))


def _in_browser(app: Dash, name: str, *wiring: Any, at_once: bool = False) -> None:
    function = ClientsideFunction("rnnbench", name)
    app.clientside_callback(function, *wiring, prevent_initial_call=not at_once)


def _frame(name: str) -> Any:
    stores = [dcc.Store(f"{kind}-{name}") for kind in ("moved", "asked", "drawn")]
    facts = parts.attributes(data_view=name, data_title=VIEWS[name].title)
    waiting = html.P("Reading the results…", className="muted waiting")
    return html.Div([*stores, html.Main(waiting, id=f"view-{name}", **facts)])


def _draw_on_request(app: Dash, live: Live, name: str) -> None:
    news = Input(f"moved-{name}", "data"), Input("revision", "data")
    _in_browser(app, "ask", Output(f"asked-{name}", "data"), *news, at_once=True)
    _in_browser(app, "arrive", Input(f"drawn-{name}", "data"))

    @app.callback(
        Output(f"view-{name}", "children"),
        Output(f"drawn-{name}", "data"),
        Input(f"asked-{name}", "data"),
        prevent_initial_call=True,
    )
    def draw(asked: Asked) -> Any:
        snapshot, address = live.snapshot(whole=False), Address(asked["search"])
        content = _content(snapshot, address, VIEWS[name])
        of_link = [] if asked["chosen"] else address.notices()
        settled = asked["search"] if of_link else address.link()
        drawn = {"asked": asked, "settled": settled, "revision": snapshot.revision}
        return [_notices(snapshot, of_link), *content], drawn


def _applies(snapshot: Snapshot, view: View) -> bool:
    return snapshot.has_rnns or snapshot.rows.empty or not view.needs_rnns


def _content(snapshot: Snapshot, address: Address, view: View) -> list[Any]:
    if not (snapshot.rows.empty or snapshot.unread) and _applies(snapshot, view):
        return view.draw(snapshot, address)
    address.settled |= address.given
    if snapshot.unread:
        title = html.H1(f"Reading {counted(snapshot.unread, 'older commit')}…")
        said = parts.muted("Meanwhile, here is a trend over the newest ones.")
        return [title, said, overview.at_a_glance(snapshot)]
    if not snapshot.rows.empty:
        return [html.H1(f"These are another project's results, which have no {view.title}.")]
    advice = parts.advice("They appear here as soon as they are measured:", "rnnbench run")
    return [html.H1("No results yet."), advice]


def _notices(snapshot: Snapshot, of_link: list[str]) -> Any:
    boxes = [html.P(text, className="notice") for text in of_link[:_MOST_NOTICES]]
    return html.Div([*boxes, parts.problems(snapshot.problems)], role="status")


def _tabs(snapshot: Snapshot, visited: list[str]) -> list[Any]:
    """The last of `visited` is the view that is open."""
    here = visited[-1] if visited else ""
    hidden = {"detail"} - {*visited} | (set() if snapshot.gpus else {"devices"} - {here})
    return [
        parts.back(view.title, name, className="here" if name in (here, _tab_of(here)) else "")
        for name, view in VIEWS.items()
        if _applies(snapshot, view) and not view.tab and name not in hidden
    ]


def _tab_of(name: str) -> str:
    return VIEWS[name].tab if name in VIEWS else ""


def _keep_up(app: Dash, live: Live) -> None:
    @app.callback(Output("tabs", "children"), Input("visited", "data"), Input("revision", "data"))
    def tabs(visited: list[str] | None, _: int | None) -> Any:
        return _tabs(live.snapshot(whole=False), visited or [])

    @app.callback(
        Output("revision", "data"),
        Output("progress", "children"),
        Input("poll", "n_intervals"),
        State("revision", "data"),
    )
    def poll(_: int, told: int | None) -> Any:
        snapshot = live.snapshot(whole=False)
        bar = dmc.Progress(
            value=5 + 95 * live.progress,
            size="sm",
            radius=0,
            animated=True,
            **{"aria-label": "Working out findings"},
        )
        if snapshot.revision == told and snapshot.findings is not None:
            return no_update, no_update
        revision = no_update if snapshot.revision == told else snapshot.revision
        return revision, bar if snapshot.findings is None else None


def _serve_rows(app: Dash, live: Live) -> None:
    _in_browser(app, "requestRows", Output("request", "data"), Input("grid", "getRowsRequest"))

    @app.callback(
        Output("grid", "getRowsResponse"),
        Output("row-count", "children"),
        Output("download", "href"),
        Input("request", "data"),
        prevent_initial_call=True,
    )
    def rows(asked: dict[str, Any]) -> Any:
        address = Address(asked["search"])
        found = data.block(live.snapshot(), address, max(0, int(asked["start"])))
        said = " ".join([counted(found["rowCount"], "row"), *address.notices()])
        return found, said, data.download_link(address)
