"""The CPU against a GPU: how far the answers are apart, why, and how much faster it is."""

import math
from typing import Any

import pandas as pd
from dash import html

from rnnbench.history.commands import compare_command
from rnnbench.history.compare import wording
from rnnbench.history.compare.devices import (
    DevicePair,
    OnDevice,
    across_devices,
    devices_sentence,
    of_both_devices,
)
from rnnbench.history.table.lines import choices
from rnnbench.units import metric_words

from .. import parts
from ..address import Address, point_link
from ..ages import age_mark, attempt_notice, commit_line, with_ages
from ..controls import Controls
from ..live import Snapshot

_PAGE = 50
_NOTE = (
    "What differs most comes first. Under each verdict is that side's relative error against the "
    "exact answer. Where a side has no sketch, the two answers are at most the sum of these apart."
)


def view(snapshot: Snapshot, address: Address) -> list[Any]:
    if not snapshot.gpus:
        text = "Nothing here was measured on a GPU. On a machine that has one, run:"
        return [parts.advice(text, "rnnbench run --device cpu --device cuda")]
    ours = snapshot.current[snapshot.current["metric"].notna()]
    of_gpus = ours["device"].isin(snapshot.gpus)
    having = of_gpus.groupby([ours["machine"], ours["setup"]], observed=True).transform("any")
    controls = Controls(snapshot, address, ours[having])
    controls.richness = ours["position"].where(of_gpus, -1)  # the GPU's latest run
    machine = controls.narrow_machine()
    controls.narrow_versions()
    gpus = {name: name for name in choices(controls.rows, "device") if name != "cpu"}
    gpu = controls.option("gpu", "GPU", gpus)
    for column in ("cell", "variant", "workload", "dtype"):
        controls.narrow(column, optional=True)
    rows = with_ages(of_both_devices(controls.apply(snapshot.rows), gpu))
    if not (pairs := across_devices(snapshot.folder, rows, gpu)):
        return [controls.bar(), parts.card("", html.P(f"None of these series ran on {gpu}."))]
    shown, pages = parts.paged(pairs, _PAGE, address)
    lines = [_line(snapshot, rows, pair) for pair in shown]
    on_gpu = rows.loc[pairs[0].gpu.row]
    where = f"{on_gpu['hardware']} · torch {on_gpu['setup']}"
    command = compare_command(
        snapshot.folder, "device=cpu", f"device={gpu}", controls.kept, machine
    )
    has_both = any(pair.cpu for pair in pairs)
    headers = ["series", "on the CPU", f"on {gpu}", "answer", f"speed on {gpu}"]
    return [
        controls.bar(),
        html.H1(devices_sentence(pairs)),
        html.P(where, className="muted"),
        commit_line(snapshot, rows),
        attempt_notice(rows),
        parts.card("", parts.table(headers, lines, "list"), pages, note=_NOTE),
        parts.command(command, "This compares them in a terminal.") if has_both else None,
    ]


def _line(snapshot: Snapshot, rows: pd.DataFrame, pair: DevicePair) -> list[Any]:
    row = rows.loc[pair.gpu.row]
    name = parts.series_name(pair.series, snapshot.shapes, point_link(row))
    answer: Any = html.Span("not compared", className="muted")
    if pair.answer:
        why = "rounding explains it" if pair.answer.outcome == "same" else "more than rounding"
        answer = [wording.value_words(pair.answer)[1], html.Small(why)]
    speed: Any = html.Span("not timed", className="muted")
    if time := pair.time:
        gain = f"{max(time.ratio, 1 / time.ratio):.3g}× {time.outcome}"
        seconds = " → ".join(wording.value_words(time))
        said = html.Small(f"{metric_words(time.metric)}, as measured: {seconds}")
        speed = ["no clear difference" if time.outcome == "same" else gain, said]
    return [
        [name, html.Small(pair.standing)],
        *(_side(rows, side) for side in (pair.cpu, pair.gpu)),
        answer,
        speed,
    ]


def _side(rows: pd.DataFrame, side: OnDevice | None) -> Any:
    if side is None:
        return html.Span("not run at that commit", className="muted")
    row = rows.loc[side.row]
    error = None if math.isnan(side.error) else html.Small(f"error {side.error:.1e}")
    return [parts.badge(*side.state), error, age_mark(row)]
