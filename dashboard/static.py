"""The overview as one HTML file that opens offline."""

from dataclasses import replace
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd
import plotly.io
import plotly.offline
from dash import dcc

from rnnbench.history.findings.finding import Finding

from . import theme
from .live import Snapshot
from .views import overview

_MOST_FINDINGS = 50


def offline_page(folder: Path, rows: pd.DataFrame, findings: list[Finding]) -> str:
    snapshot = replace(Snapshot.of(folder, rows), findings=findings)
    style = (Path(__file__).parent / "assets" / "page.css").read_text(encoding="utf-8")
    return (
        '<!DOCTYPE html><html lang="en"><head><meta charset="utf-8"><title>rnnbench</title>'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<style>{style}</style><script>{plotly.offline.get_plotlyjs()}</script></head><body>"
        '<header><span class="brand">rnnbench</span></header>'
        f"<main>{_markup(overview.view(snapshot, {}, _MOST_FINDINGS))}</main></body></html>"
    )


def _markup(part: Any) -> str:
    """The view's own components as HTML, without what needs a server."""
    if isinstance(part, list):
        return "".join(map(_markup, part))
    if part is None or isinstance(part, str):
        return escape(part or "")
    if isinstance(part, dcc.Graph):
        figure: Any = part.to_plotly_json()["props"]["figure"]
        height = figure["layout"]["height"]
        options = {"include_plotlyjs": False, "full_html": False, "validate": False}
        return str(plotly.io.to_html(figure, theme.CONFIG, default_height=height, **options))
    described = part.to_plotly_json()
    props, tag = (
        described["props"],
        "span" if isinstance(part, dcc.Link) else described["type"].lower(),
    )
    if described["namespace"] == "dash_mantine_components" or props.get("className") == "pages":
        return ""
    attributes = {"class": props.get("className"), "href": tag == "a" and props["href"]}
    written = "".join(f' {name}="{escape(value)}"' for name, value in attributes.items() if value)
    return f"<{tag}{written}>{_markup(props.get('children'))}</{tag}>"
