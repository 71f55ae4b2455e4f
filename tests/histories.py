"""Made-up results folders, for tests and for the scripts that measure rnnbench at scale."""

import hashlib
import json

import numpy as np
from asv.environment import get_env_name

from rnnbench import load_results
from rnnbench.history.table.shown import with_shown
from rnnbench.store.grid import COLUMNS
from rnnbench.store.save import Run, Source, save, save_machine
from rnnbench.store.sketches import as_text

SERIES = "lstm/fused/tiny/float32/cpu"


def commit_id(number):
    return hashlib.sha1(str(number).encode()).hexdigest()


def date_of(number):
    return 1_700_000_000_000 + 3_600_000 * number


def entry(series=SERIES, seconds=1e-3, verdict="ok", cause=None, torch="2.13.0+cpu", at=0, **more):
    metrics = {
        "train_time": {
            "value": seconds,
            "noise": more.get("noise", 0.01),
            "yardstick": more.get("yardstick", 1e-4),
        },
        "drift": {"value": more.get("drift", 1e4 if cause else 1.0)},
    }
    metrics["train_time"] |= {
        name: more[name] for name in ("relative", "operators") if name in more
    }
    metrics |= {name: {"value": more[name]} for name in ("grad_error", "memory") if name in more}
    if more.get("interpret_triton"):
        metrics["train_time"] = {"verdict": "unsupported", "reason": "interpreted"}
    if more.get("untimed"):
        metrics["train_time"] = {"verdict": "unsupported"}
    if verdict in ("error", "unsupported"):
        metrics = {name: {"verdict": verdict} for name in metrics}
    return {
        "series": series,
        "method": more.get("method", "1"),
        "measured_at": date_of(at),
        "verdict": verdict,
        "cause": cause,
        "reason": more.get("reason", ""),
        "environment": {"torch": torch, "cpu": more.get("cpu", "Some CPU"), "cores": 2},
        "metrics": metrics,
    } | {
        key: more[key]
        for key in ("target", "case", "recurrence", "interpret_triton", "shape", "threshold")
        if key in more
    }


def beside(baseline, ratio=1.0, noise=0.01, commit=None):
    """A time's `relative`, to the build of that commit's number."""
    name = get_env_name("", "3.11", {"torch": "2.13.0+cpu"}, {})
    name = f"{(commit or commit_id(baseline))[:8]}-{name}"
    return {"ratio": ratio, "noise": noise, "baseline": name, "beside": name}


def store(
    folder, number, entries, machine="box", subject="", asked="", finished=True, pins=None, **source
):
    torch = entries[0]["environment"]["torch"]
    kind, commit = source.get("kind", "commit"), source.get("commit") or commit_id(number)
    environment = source.get("environment")
    source = Source(
        kind, commit, date_of(number), subject or f"Commit {number}", "", source.get("depth")
    )
    save_machine(folder, {"machine": machine})
    pins = {"torch": torch, **(pins or {})}
    params = {"machine": machine, "python": "3.11", **pins}
    name = environment or get_env_name("", "3.11", pins, {})
    save(folder, Run(source, name, params, pins, asked=asked, finished=finished), entries)


def store_lengths(folder, forms, lengths=(1, 16, 64, 256), **more):
    """`forms` has each variant's seconds at these lengths."""
    entries = [
        entry(
            f"gla/{variant}/length-{n}/float32/cpu",
            seconds,
            grad_error=1e-7,
            memory=1e3 * n,
            **more,
        )
        for variant, times in forms.items()
        for n, seconds in zip(lengths, times)
    ]
    store(folder, 0, entries)


def store_plain(folder, number, results, machine="box", commit=None, pins=None, python="3.11"):
    """Another project's file. `results` has asv's row for each benchmark."""
    commit = commit or commit_id(number)
    installed = {name: version for name, version in (pins or {}).items() if version is not None}
    env = "env" if pins is None else get_env_name("virtualenv", python, installed, {})
    path = folder / machine / f"{commit[:8]}-{env}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    (path.parent / "machine.json").write_text(json.dumps({"machine": machine, "version": 1}))
    facts = {"commit_hash": commit, "env_name": env, "date": date_of(number), "python": python}
    facts |= {"params": {"machine": machine, "python": python, **(pins or {})}, "version": 2}
    facts |= {"requirements": installed}
    path.write_text(json.dumps({**facts, "result_columns": COLUMNS, "results": results}))
    return path


def store_large(folder, commits, benchmarks=208):
    """Eight values per benchmark and commit, with asv's statistics, 2% noise and a few steps."""
    random = np.random.RandomState(0)
    grid = [["10", "100", "1000", "10000"], ["'int'", "'float'"]]
    names = [f"suite{n // 10}.Group.time_case{n}" for n in range(benchmarks)]
    listed = {
        "params": grid,
        "param_names": ["size", "kind"],
        "unit": "seconds",
        "type": "time",
        "version": "1",
        "code": "",
    }
    level = np.exp(random.uniform(-12, -3, (benchmarks, 8)))
    for number, commit in enumerate(commits):
        if number and number % (len(commits) // 6) == 0:
            level[random.choice(benchmarks, max(1, benchmarks // 20))] *= random.choice([0.7, 1.3])
        values = level * np.exp(random.normal(0, 0.02, level.shape))
        results = {}
        for name, own in zip(names, values):
            stats = [[float(f"{v * share:.5g}") for v in own] for share in (0.97, 1.03, 0.99, 1.01)]
            results[name] = [
                own.tolist(),
                grid,
                "1",
                date_of(number),
                1.5,
                *stats,
                [100] * 8,
                [10] * 8,
            ]
        store_plain(folder, number, results, commit=commit)
    described = {name: {"name": name, **listed} for name in names}
    (folder / "benchmarks.json").write_text(json.dumps({**described, "version": 2}))


def store_own(folder, commits, count=150):
    """rnnbench's own format with all that a run stores. Later commits are copies of the second."""
    random = np.random.RandomState(0)

    def numbers(size):
        return [float(f"{value:.4g}") for value in random.lognormal(-7, 0.1, size)]

    def answer():
        lengths = {"weights": 6, "inputs": 6, "buffers": 6, "outputs": 48, "gradients": 48}
        rest = {"layout": "0123abcd", "size": 12.34, "rounding": 1.234e-5}
        own = {n: {"numbers": as_text(random.randn(k)), **rest} for n, k in lengths.items()}
        return own | {"has_reference": True, "evaluating": False, "names": ["0123abcd"] * 2}

    def timed(operators, paired):
        calls = {
            f"aten::operator_{n}": [int(random.randint(1, 200)), 0.052] for n in range(operators)
        }
        own = {"value": 1e-3, "noise": 0.03, "yardstick": 1e-4, "number": 4, "operators": calls}
        own |= {"rounds": [numbers(8) for _ in range(3)], "yardsticks": numbers(3)}
        return own | ({"relative": beside(0, 1.01, commit=commits[0])} if paired else {})

    answers = [answer() for _ in range(count)]
    for number, commit in enumerate(commits[:2]):
        entries = []
        for index in range(count):
            own = entry(f"lstm/v{index}/tiny/float32/cpu", grad_error=2e-7, memory=1e5)
            own["metrics"] |= {"train_time": timed(20, number), "output_error": {"value": 1e-7}}
            own["metrics"]["drift"]["answer"] = answers[index]
            tensors = {f"grad_weight_{n}": numbers(3) for n in range(8)}
            along = {"along_time": {"stride": 2, "output": numbers(12), "grad_x": numbers(12)}}
            own |= {"shape": f"{index:06x}", "kernel": "native"}
            own["report"] = {"limit": 16.0, "tensors": tensors, "details": along}
            entries += [
                own,
                own | {"method": "2", "metrics": {"inference_time": timed(10, number)}},
            ]
        store(folder, number, entries, commit=commit)
    for path in list(folder.glob(f"box/{commits[1][:8]}-*")):
        for number, commit in enumerate(commits[2:], 2):
            text = path.read_text().replace(commits[1], commit)
            text = text.replace(str(date_of(1)), str(date_of(number)))
            path.with_name(commit[:8] + path.name[8:]).write_text(text)


def paired_histories(folder, random, count, slower_at=None, affected=1):
    """Tables of 12 commits and 4 series, with errors of 0.7% to 2%, and seconds 2.5 times apart."""
    series = [SERIES.replace("fused", f"v{number}") for number in range(4)]
    for number in range(12):
        more = {"relative": beside(0)} if number else {}
        store(folder, number, [entry(one, at=number, **more) for one in series])
    rows = load_results(folder)
    later = ((rows["metric"] == "train_time") & (rows["position"] > 0)).to_numpy()
    slow = (rows["position"] >= (slower_at or 12)) & (rows["variant"].cat.codes < affected)
    for _ in range(count):
        noise = random.uniform(0.007, 0.02, len(rows))
        ratio = np.where(slow, 1.1, 1) * np.exp(random.normal(0, noise))
        told = noise * random.lognormal(0, 0.25, len(rows))  # an error is an estimate too
        drawn = rows.assign(
            relative=rows["relative"].mask(later, ratio),
            relative_noise=rows["relative_noise"].mask(later, told.astype("float32")),
            value=rows["value"].mask(later, 1e-3 * ratio * random.choice([1, 2.5], len(rows))),
        )
        yield with_shown(drawn)


def stepped_series(random, steps):
    """Noise of 0.5% to 5%, one-sided outliers, gaps, and steps of at least 5% and 4 sigma."""
    length, noise = random.randint(60, 300), random.uniform(0.005, 0.05)
    where = np.sort(random.choice(np.arange(15, length - 14, 15), steps, replace=False))
    logs = random.normal(0, noise, length)
    for index in where:
        logs[index:] += random.choice([-1, 1]) * np.log1p(random.uniform(max(0.05, 4 * noise), 0.5))
    logs += (random.rand(length) < 0.03) * random.uniform(0.1, 0.8, length)
    return np.where(random.rand(length) < 0.05, np.nan, np.exp(logs) * 1e-3), where.tolist()


def hits(found, planted, slack=3):
    return sum(any(abs(index - place) <= slack for index in found) for place in planted)


SHAPES = ("trend", "curve", "wave", "week", "walk")


def shaped_series(random, shape, step):
    """Never level, with noise of 0.3% to 2%, and perhaps one step of 25% to 60%."""
    length, noise = random.randint(60, 300), random.uniform(0.003, 0.02)
    t, size = np.arange(length), random.uniform(0.2, 1)
    logs = (
        random.normal(0, noise, length)
        + {
            "trend": size * t / length,
            "curve": size * np.tanh(6 * t / length - 3),
            "wave": size / 5 * np.sin(2 * np.pi * t / random.choice([12, 24, 52]))
            + 0.3 * t / length,
            "week": size / 3 * (t % 7 > 4),
            "walk": np.cumsum(random.normal(0, noise, length)),
        }[shape]
    )
    where = [random.randint(15, length - 15)] * step
    for index in where:
        logs[index:] += random.choice([-1, 1]) * np.log(random.uniform(1.25, 1.6))
    return np.exp(logs), where
