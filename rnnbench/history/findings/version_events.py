"""Changes from one torch version to the next, on the same machine."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import pandas as pd

from rnnbench.history.compare.comparison import THRESHOLD, judge_pairs, side_by_side
from rnnbench.history.findings.events import Event
from rnnbench.history.findings.state_events import turn_events
from rnnbench.history.table.lines import HOST, SERIES, sorted_versions, verdicts

_KEYS = HOST + SERIES


def version_events(rows: pd.DataFrame) -> Iterator[Event]:
    versions = sorted_versions(rows["torch"].unique())
    if len(versions) < 2:
        return
    chains = defaultdict(list)
    for pair in judge_pairs(_neighbours(rows, versions), THRESHOLD).to_dict("records"):
        if pair["comparable"]:
            chains[tuple(pair[key] for key in _KEYS)].append(pair)
    for chain in chains.values():
        changed = {
            p["row"]: ("torch",) + ("code",) * (p["commit"] != p["commit_base"]) for p in chain
        }
        states = [_state(chain[0], "_base"), *(_state(pair, "") for pair in chain)]
        for event in turn_events(states, [(pair["row"], pair["row_base"]) for pair in chain]):
            yield replace(event, changed=changed[event.row])
        yield from _levels(chain, changed)


def _neighbours(rows: pd.DataFrame, versions: list[str]) -> pd.DataFrame:
    """Each series under each version beside the version before it that has the series.

    The newest commit measured under both is best. Failing that, the two runs nearest the upgrade.
    """
    rows = rows.assign(row=range(len(rows)))
    sides = [rows[rows["torch"] == version] for version in versions]
    pairs, earlier = [], sides[0]
    for _, side in pairwise(sides):
        shared = side[side["commit"].isin(earlier["commit"].unique())]
        keys = [*_KEYS, "commit"]
        common = (
            shared[[*keys, "row"]]
            .merge(earlier[[*keys, "row"]], on=keys)
            .drop_duplicates(_KEYS, keep="last")
        )
        old = pd.concat([earlier.drop_duplicates(_KEYS, keep="last"), rows.iloc[common["row_y"]]])
        new = pd.concat([side.drop_duplicates(_KEYS), rows.iloc[common["row_x"]]])
        old, new = (part.drop_duplicates(_KEYS, keep="last") for part in (old, new))
        pairs.append(
            side_by_side(
                old.assign(verdict=verdicts(old)), new.assign(verdict=verdicts(new)), _KEYS
            )
        )
        replaced = earlier[_KEYS].merge(new[_KEYS], how="left", indicator=True)["_merge"] == "both"
        earlier = pd.concat([earlier[~replaced.to_numpy()], side])
    return pd.concat(pairs, ignore_index=True)


def _state(pair: Any, ending: str) -> tuple[str, str]:
    cause = pair["cause" + ending]
    return pair["verdict" + ending], cause if pd.notna(cause) else ""


def _levels(chain: list[Any], changed: dict[int, tuple[str, ...]]) -> Iterator[Event]:
    returns = set()
    for number, pair in enumerate(chain):
        if pair["outcome"] == "same" or number in returns:
            continue
        size, worse = math.log(pair["ratio"]), pair["outcome"] in ("slower", "more memory")
        later = enumerate(chain[number + 1 :], number + 1)
        back = next(
            (n for n, p in later if p["value"] <= pair["value_base"] * math.exp(0.25 * size)), None
        )
        if worse and back is not None:
            returns.add(back)
        yield Event(
            pair["outcome"],
            pair["row"],
            pair["row_base"],
            pair["ratio"],
            max(pair["noise"], pair["noise_base"]) / 2,
            changed=changed[pair["row"]],
            recovered=worse and back is not None,
            worse=worse,
        )
