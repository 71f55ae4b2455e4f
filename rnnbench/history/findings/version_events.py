"""Changes from one version of a package to the next, on the same machine."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pandas as pd

from rnnbench.history.change.current import has_recovered
from rnnbench.history.change.noise import with_known_noise
from rnnbench.history.change.values import along_versions, judge_pairs, side_by_side
from rnnbench.history.findings.events import Event, pair_event
from rnnbench.history.findings.result_events import along
from rnnbench.history.findings.state_events import says_nothing, turn_events
from rnnbench.history.table.lines import HOST, SERIES, State, numbered
from rnnbench.history.table.samples import Entries
from rnnbench.history.table.setups import Setup, setups_of, upgrade_paths


def version_events(folder: Path, rows: pd.DataFrame, entries: Entries) -> Iterator[Event]:
    setups, rows = setups_of(rows), rows.reset_index(drop=True)
    if not upgrade_paths(setups.values()) or (steps := _steps(rows, setups)).empty:
        return
    pairs = side_by_side(rows.loc[steps["row_base"]], rows.loc[steps["row"]])
    pairs = along_versions(judge_pairs(with_known_noise(folder, rows, pairs)))
    chains = defaultdict(list)
    for pair, *chain in zip(pairs.to_dict("records"), steps["axis"], steps["path"], steps["line"]):
        # asv also skips the benchmarks that a filter left out.
        skipped = pd.isna(pair["metric"]) and "skipped" in (pair["status"], pair["status_base"])
        if pair["comparable"] and not skipped:
            chains[*chain].append(pair)
    for (axis, *_), chain in chains.items():
        by_row = {pair["row"]: pair for pair in chain}
        states = [State.of(chain[0]["verdict_base"], chain[0]["cause_base"])]
        states += [State.of(pair["verdict"], pair["cause"]) for pair in chain]
        turns = turn_events(
            states, [(pair["row"], pair["row_base"]) for pair in chain], chain[-1]["row"]
        )
        judged = [
            (pair["row_base"], pair["row"])
            for pair in chain
            if pair["metric"] == "drift" and str(pair["judged"]) != str(pair["judged_base"])
        ]
        results = along(rows, entries, judged, chain[-1]["row"], of_one_line=False)
        for event in (*turns, *_levels(chain), *results):
            pair = by_row[event.row]
            others = setups[pair["setup_base"]].differences(setups[pair["setup"]]).keys() - {axis}
            code = ["code"] if pair["commit"] != pair["commit_base"] else []
            yield replace(event, axis=axis, changed=(axis, *sorted(others), *code))


def _steps(rows: pd.DataFrame, setups: dict[str, Setup]) -> pd.DataFrame:
    """For each series on each host, which is a `line`, the two rows around each of its upgrades."""
    slim = rows[["setup", "position"]].assign(
        line=numbered(rows, HOST + SERIES), row=rows.index, ours=rows["metric"].notna()
    )[~says_nothing(rows)]
    measured = slim.drop_duplicates(["line", "setup"]).astype({"setup": object})
    families = measured.groupby("line")["setup"].agg(frozenset)
    by_setup = dict(list(slim.groupby("setup", observed=True)))
    steps = []
    for names in families.unique():
        lines = families.index[families == names]
        for number, (axis, path) in enumerate(upgrade_paths([setups[name] for name in names])):
            sides = [
                of_setup[of_setup["line"].isin(lines)]
                for of_setup in (by_setup[s.name] for s in path)
            ]
            steps += [_around(*pair).assign(axis=axis, path=number) for pair in pairwise(sides)]
    return pd.concat(steps, ignore_index=True) if steps else pd.DataFrame()


def _around(old: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    """The newest commit measured under both is best. Failing that, the runs nearest the upgrade.

    For another project's benchmarks, `level_events` tells of those as a change of environment.
    """
    endings = "", "_base"
    common = new.merge(old, on=["line", "position"], suffixes=endings)
    nearest = new[new["ours"]].drop_duplicates("line")
    nearest = nearest.merge(old.drop_duplicates("line", keep="last"), on="line", suffixes=endings)
    found = pd.concat([nearest, common])[["line", "row", "row_base"]]
    return found.drop_duplicates("line", keep="last")


def _levels(chain: list[pd.Series]) -> Iterator[Event]:
    returns = set()
    for number, pair in enumerate(chain):
        if pair["outcome"] == "same" or number in returns:
            continue
        event, size = replace(pair_event(pair), last=chain[-1]["row"]), math.log(pair["ratio"])
        left, room = size, (math.log1p(event.margin), event.threshold)
        for at, later in enumerate(chain[number + 1 :], number + 1) if size > 0 else ():
            left += math.log(later["ratio"]) if 0 < later["ratio"] < math.inf else 0.0
            event = replace(event, now=(later["row"], math.exp(left)))
            if has_recovered(pair["metric"], size, left, *room):
                returns.add(at)  # the way back is the same story
                event = replace(event, end=later["row"])
                break
        if event.confirmed or not event.recovered:
            yield event
