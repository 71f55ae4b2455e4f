"""The WSGI app: Dash, the CSV download, and where both are served."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import flask
from dash import Dash

from rnnbench.errors import UsageError

from . import pages
from .address import Address
from .live import Live
from .views import data

# Nothing may come from another host.
_POLICY = "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'"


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
        use_pages=True,
        pages_folder="",
        include_pages_meta=False,
        suppress_callback_exceptions=True,
        enable_mcp=False,
    )
    pages.add_to(app, live)
    server: flask.Flask = app.server

    @server.get("/rows.csv")
    def download() -> flask.Response:
        snapshot, address = live.snapshot(), Address(urlencode(flask.request.args.to_dict()))
        positions = data.selected(snapshot, address)
        if address.refusals:  # a file has no place for a notice
            return flask.Response("\n".join(address.refusals), 400, mimetype="text/plain")
        return flask.Response(
            data.csv_chunks(snapshot, positions),
            mimetype="text/csv",
            headers={"Content-Disposition": "attachment; filename=rnnbench.csv"},
        )

    @server.before_request
    def follow_view() -> flask.typing.ResponseReturnValue | None:
        """`?view=trends` and `trends/` are other ways to write `trends`."""
        query, path = flask.request.args.to_dict(), flask.request.path
        name = query.pop("view", "") if path == "/" else path[1:-1]
        if not path.endswith("/") or name not in pages.VIEWS:
            return None
        return flask.redirect(f"{prefix}{pages.path_of(name)}?{urlencode(query)}")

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
            query = environ.get("QUERY_STRING")
            return flask.redirect(f"{prefix}?{query}" if query else prefix)(environ, start_response)
        return inner(environ, start_response)

    server.wsgi_app = unprefixed  # type: ignore[method-assign]
    return server
