"""Made-up histories in rnnbench's own format, in which the times are paired."""

from itertools import product

import numpy as np

from tests.histories import entry, store

VARIANTS = ("fused", "stepwise", "cells", "loop", "compiled")
PACES = {"fused": 1.0, "stepwise": 3.0, "cells": 2.2, "loop": 2.6, "compiled": 1.0}
NEW, OLD = "2.16.0+cpu", "2.8.0+cpu"
SLOW_AT, WRONG_AT, PAIRED_FROM = 14, 19, 5
SLOW_SUBJECT = "Gather the outputs one step at a time"


def paired(series, seconds, factor, load, calls=1, **more):
    """An entry whose true time is `factor` times its baseline's, on a machine under `load`."""
    made = entry(series, seconds * factor * load, **{"grad_error": 2e-7, "memory": 4e4} | more)
    made["report"] = {"limit": 16}
    operators = {"aten::cat": [calls], "aten::mm": [64]}
    relative = {"ratio": factor, "noise": 0.01, "baseline": "first", "beside": "first"}
    if "value" in made["metrics"]["train_time"]:
        made["metrics"]["train_time"] |= {"relative": relative, "operators": operators}
    return made


def store_commit(folder, number, machine="box", torch=NEW, faults=True):
    """With `faults`: every `loop` slows at one commit, and a gru turns wrong at a later one."""
    random, entries = np.random.RandomState(number), []
    load = random.uniform(1, 1.6) if number >= PAIRED_FROM else 1.0
    for cell, variant in product(("lstm", "gru"), VARIANTS):
        slow = faults and variant == "loop" and number >= SLOW_AT
        facts = {"torch": torch, "at": number, "calls": 128 if slow else 1}
        if faults and (cell, variant) == ("gru", "cells") and number >= WRONG_AT:
            reason = "No gradient crosses from one step to the one before."
            facts |= {"verdict": "wrong", "cause": "detached-state", "reason": reason}
        factor = (1.5 if slow else 1) * (1.3 if torch == OLD else 1) * random.normal(1, 0.004)
        seconds = 1e-3 * PACES[variant] * (2 if machine != "box" else 1)
        made = paired(f"{cell}/{variant}/medium/float32/cpu", seconds, factor, load, **facts)
        if number < PAIRED_FROM:
            del made["metrics"]["train_time"]["relative"]
        entries.append(made)
    absent = {"verdict": "unsupported", "reason": "No TorchScript.", "torch": torch, "at": number}
    entries.append(entry("lstm/scripted/medium/float32/cpu", **absent))
    store(folder, number, entries, machine, SLOW_SUBJECT * (faults and number == SLOW_AT))


def store_story(folder, commits=24):
    """Two machines and two torch versions. Only `box` has the faults."""
    for number in range(commits):
        store_commit(folder, number)
        if number >= 8:
            store_commit(folder, number, torch=OLD)
    for number in (commits - 2, commits - 1):
        store_commit(folder, number, "laptop", faults=False)
