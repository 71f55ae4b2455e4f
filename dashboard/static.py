"""The overview as one HTML file that opens offline."""

from dataclasses import replace
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd
import plotly.io
import plotly.offline
from dash import dcc, html

from rnnbench.cases.series import Filters
from rnnbench.history.findings.finding import Finding
from rnnbench.units import counted

from . import parts, theme
from .finding_card import finding_card, member_table
from .live import Snapshot
from .views import overview

_CHARTED = 50
_WRITTEN = {"className": "class", "tabIndex": "tabindex", "role": "role", "scope": "scope"}


def offline_page(
    folder: Path, rows: pd.DataFrame, findings: list[Finding], filters: Filters, problems: list[str]
) -> str:
    """`filters` chose the rows, and `problems` say what could not be read."""
    snapshot = replace(Snapshot.of(folder, rows), findings=findings)
    return whole_page(_content(replace(snapshot, notices=problems, filters=filters), findings))


def whole_page(content: list[Any]) -> str:
    assets = Path(__file__).parent / "assets"
    style, script = ((assets / n).read_text(encoding="utf-8") for n in ("page.css", "page.js"))
    return (
        '<!DOCTYPE html><html lang="en"><head><meta charset="utf-8"><title>rnnbench</title>'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<style>{style}</style><script>{plotly.offline.get_plotlyjs()}</script>"
        f"<script>{script}</script></head><body>"
        '<header><span class="brand">rnnbench</span></header>'
        f"<main>{markup(content)}</main></body></html>"
    )


def _content(snapshot: Snapshot, findings: list[Finding]) -> list[Any]:
    page = [parts.problems(snapshot.problems), overview.heading(snapshot)]
    if overview.is_calm(snapshot):
        page.append(overview.at_a_glance(snapshot))
    if len(findings) > _CHARTED:
        said = f"All {len(findings):,} findings follow. The worst {_CHARTED} have a chart."
        page.append(html.P(said, className="notice"))
    for number, finding in enumerate(findings):
        card = finding_card(snapshot, finding, charted=number < _CHARTED)
        title = html.Summary(f"Its {counted(finding.count, 'series')}")
        card.children.append(html.Details([title, member_table(snapshot, list(finding.members))]))
        page.append(card)
    return page


def markup(part: Any) -> str:
    """The views' own components as HTML. A link to another view becomes its text."""
    if isinstance(part, list):
        return "".join(map(markup, part))
    if part is None or isinstance(part, str):
        return escape(part or "")
    described = part.to_plotly_json()
    props, tag = described["props"], described["type"].lower()
    if isinstance(part, dcc.Graph):
        height = props["figure"]["layout"]["height"]
        options = {"include_plotlyjs": False, "full_html": False, "validate": False}
        return str(
            plotly.io.to_html(props["figure"], theme.CONFIG, default_height=height, **options)
        )
    if props.get("className") in ("links", "accepting", "controls"):
        return ""
    written_props = {_WRITTEN[name]: props[name] for name in _WRITTEN.keys() & props.keys()}
    written_props |= {
        name: value for name, value in props.items() if name.startswith(("data-", "aria-"))
    }
    written_props |= {"open": ""} if props.get("open") else {}
    if style := props.get("style"):
        written_props["style"] = "; ".join(f"{name}: {value}" for name, value in style.items())
    if tag == "a" and "target" not in props:
        tag, written_props = (
            "span",
            written_props | ({"tabindex": 0} if "data-tip" in written_props else {}),
        )
    elif tag == "a":
        written_props["href"] = props["href"]
    written = "".join(
        f' {name}="{escape(str(written_props[name]))}"' for name in sorted(written_props)
    )
    return f"<{tag}{written}>{markup(props.get('children'))}</{tag}>"
