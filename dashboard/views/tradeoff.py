"""Speed against error, for one workload."""

from typing import Any

import pandas as pd
from dash import dcc

from rnnbench.history.table.lines import newest
from rnnbench.units import readable
from rnnbench.verdicts import UNKNOWN

from .. import parts
from ..address import Address, point_link
from ..charts import tradeoff_chart, tradeoff_table
from ..controls import Controls
from ..live import Snapshot


def view(snapshot: Snapshot, address: Address) -> list[Any]:
    current = snapshot.current
    controls = Controls(address, current[current["metric"] == "train_time"])
    controls.narrow("machine", controls.latest("machine"))
    for column in ("cell", "workload", "dtype", "device"):
        controls.narrow(column)
    controls.narrow_versions()
    rows = newest(controls.apply(current[current["metric"].notna()]), ["variant", "metric"])
    table = tradeoff_table(rows)
    if table.empty:
        return [
            controls.bar(),
            parts.advice("Nothing here has both a training time and an error yet:", "rnnbench run"),
        ]
    lines = [
        [
            dcc.Link(row["variant"], href=point_link(row)),
            parts.badge(row["verdict"] if pd.notna(row["verdict"]) else UNKNOWN),
            readable(row["train_time"], "seconds"),
            f"{row['speedup']:.3g}× as fast as {row['baseline']}" * (row["speedup"] > 0),
            f"{row['grad_error']:.1e}",
            readable(row["memory"], "bytes"),
            "★ fastest correct" * row["best"],
        ]
        for row in table.to_dict("records")
    ]
    headers = ["variant", "verdict", "training step", "", "gradient error", "memory", ""]
    note = "Down and to the left is better. A larger mark takes more memory."
    chart = parts.graph(tradeoff_chart(table), "tradeoff")
    return [
        controls.bar(),
        parts.card(controls.title(), chart, parts.table(headers, lines), note=note),
    ]
