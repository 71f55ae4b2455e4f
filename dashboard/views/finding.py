"""One finding, with all of its series."""

import shlex
from typing import Any

from dash import html

from rnnbench.history.commands import Command, results_flag
from rnnbench.history.table.samples import entry_of

from .. import parts
from ..address import Address
from ..finding_card import finding_card, member_table
from ..live import Snapshot


def view(snapshot: Snapshot, address: Address) -> list[Any]:
    name, back = address.take("id"), html.P(parts.go("← All findings", "?"))
    finding = next((one for one in snapshot.findings or () if one.id == name), None)
    if finding is None:
        address.take("page")
        waiting = snapshot.findings is None
        return [back, html.H1("Looking through the history…" if waiting else f"No finding {name}")]
    members, pages = parts.paged(finding.members, 100, address)
    page = [back, finding_card(snapshot, finding)]
    if finding.needs_attention:
        report = entry_of(snapshot.folder, snapshot.rows.loc[finding.row]).get("report", {})
        words = ["rnnbench", "accept", name, "--reason", "known", *results_flag(snapshot.folder)]
        accept = parts.command(Command(shlex.join(words)), "If it is meant, give your reason:")
        page.append(parts.card("What to do", html.P(report.get("advice")), accept))
    table = member_table(snapshot, list(members))
    return [*page, parts.card("Its series, worst first", table, pages)]
