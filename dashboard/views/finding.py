"""One finding, with all of its series."""

from typing import Any

from dash import html

from .. import parts
from ..address import HOME, Address
from ..finding_card import finding_card, member_table
from ..live import Snapshot


def view(snapshot: Snapshot, address: Address) -> list[Any]:
    name, back = address.take("id"), html.P(parts.back("← All findings", HOME))
    finding = next((one for one in snapshot.findings or () if one.id == name), None)
    if finding is None:
        address.take("page")
        waiting = snapshot.findings is None
        return [back, html.H1("Looking through the history…" if waiting else f"No finding {name}")]
    members, pages = parts.paged(finding.members, 100, address)
    page = [back, finding_card(snapshot, finding, alone=True)]
    advice = snapshot.entries.of(snapshot.rows.loc[finding.row]).get("report", {}).get("advice")
    if finding.needs_attention and advice:
        page.append(parts.card("What to do", html.P(advice)))
    table = member_table(snapshot, list(members))
    return [*page, parts.card("Its series, worst first", table, pages)]
