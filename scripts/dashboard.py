"""The dashboard's figures on 1,000 made-up commits of 150 series each. It needs Linux.

python -m scripts.dashboard [FOLDER]

The history is written to FOLDER, unless that exists. Its entries are copies of one in the example.
"""

import copy
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np
from playwright.sync_api import Page, sync_playwright
from rnnbench.benchmarks.suites import series_ids

from rnnbench.cases.series import ERROR_METRICS
from rnnbench.store.entries import Entry, with_metrics
from rnnbench.store.save import read_record
from tests.browser import launch
from tests.dashboard.user import DRAWN, visit
from tests.histories import commit_id, date_of, store
from tests.shell import BIN, ROOT

COMMITS, SERIES, TIMED_SERIES, LEVELS, DRAWS = 1000, 150, 86, 4, 6
MODEL = "lstm/fused/small/float32/cpu"  # each series is a copy of this one
# By the browser's own clock: until the frame after the one that has the new chart or table.
TIMED = f"""async (link) => {{
    const frame = () => new Promise(requestAnimationFrame);
    const state = () => document.querySelector("main tbody")?.textContent
        ?? document.querySelector("main .js-plotly-plot")?.data?.find((own) => own.meta)?.meta;
    const [before, start, isDrawn] = [state(), performance.now(), {DRAWN}];
    rnnbench.go(link);
    while ([before, undefined].includes(state()) || !isDrawn()) await frame();
    await frame();
    return performance.now() - start;
}}"""
CELLS, WORKLOADS = ("lstm", "gru", "rnn_tanh", "rnn_relu"), ("tiny", "small", "odd")


def generate(folder: Path) -> None:
    """A few runs are stored, and each commit gets a copy of one of them."""
    records = map(read_record, sorted((ROOT / "dashboard/example").glob("*/*.jsonl")))
    recorded = (entry for record in records for entry in record.entries)
    timed = next(e for e in recorded if e["series"] == MODEL and "train_time" in e["metrics"])
    names = [name for name in series_ids("standard") if name.endswith("cpu")][:SERIES]
    entries = [
        (timed if number < TIMED_SERIES else with_metrics(timed, ERROR_METRICS)) | {"series": name}
        for number, name in enumerate(names)
    ]
    random, runs = np.random.RandomState(0), {}
    for level, draw in product(range(LEVELS), range(DRAWS)):
        with tempfile.TemporaryDirectory() as scratch:
            paces = [1.3 if n % 20 < level else 1 for n in range(len(entries))]
            drawn = [_timed(one, pace, random) for one, pace in zip(entries, paces)]
            store(Path(scratch), 0, drawn, subject="A change")
            files = Path(scratch).glob(f"box/{commit_id(0)[:8]}*")
            runs[level, draw] = {path.name[8:]: path.read_text() for path in files}
    (folder / "box").mkdir(parents=True)
    for number in range(COMMITS):
        for ending, text in runs[number * LEVELS // COMMITS, random.randint(DRAWS)].items():
            text = text.replace(commit_id(0), commit_id(number))
            text = text.replace(str(date_of(0)), str(date_of(number)))
            (folder / "box" / f"{commit_id(number)[:8]}{ending}").write_text(text)


def _timed(entry: Entry, pace: float, random: np.random.RandomState) -> Entry:
    entry = copy.deepcopy(entry) | {"measured_at": date_of(0)}
    for measured in entry["metrics"].values():
        if "rounds" in measured:
            ratio = pace * random.normal(1, 0.01)
            measured["value"] *= ratio * random.uniform(1, 1.3)
            measured["relative"] = {"ratio": ratio, "noise": 0.01, "baseline": "a", "beside": "a"}
    return entry


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def ask(address: str, link: str) -> float:
    """The seconds of the request that the browser makes when the address changes."""
    view, _, search = link.partition("?")
    outputs = [(f"view-{view}", "children"), (f"drawn-{view}", "data")]
    asked = {"id": f"asked-{view}", "property": "data"}
    body = {
        "output": "..{}..".format("...".join(map(".".join, outputs))),
        "outputs": [{"id": name, "property": part} for name, part in outputs],
        "inputs": [asked | {"value": {"search": search, "chosen": False}}],
        "changedPropIds": [f"asked-{view}.data"],
    }
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(
        f"{address}_dash-update-component", json.dumps(body).encode(), headers
    )
    start = time.perf_counter()
    with urllib.request.urlopen(request) as response:
        assert b"The link has" not in response.read(), search
    return time.perf_counter() - start


def measure(results: Path) -> None:
    with sync_playwright() as playwright:
        page = launch(playwright).new_page(viewport={"width": 1280, "height": 800})
        page.set_default_timeout(300_000)
        command = [str(BIN / "rnnbench"), "dashboard", str(results), "--port", "0"]
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout
                page.goto(address := server.stdout.readline().split()[1])
                for what, selector in (("first chart", ".chart .trace"), ("findings", ".finding")):
                    page.wait_for_selector(selector, state="attached")
                    wall, cpu = time.perf_counter() - start, cpu_seconds(server.pid)
                    print(f"{what}: {wall:.1f} s after starting; the server's CPU {cpu:.1f} s")
                page.wait_for_function(DRAWN)
                _in_browser(page)
                page.close()
                _filters(address, server.pid)
                peak = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())
                print(f"the server's peak memory: {int(peak[0]) / 1e6:.2f} GB")
            finally:
                server.terminate()


def _searches(view: str) -> list[str]:
    return [f"{view}?cell={c}&workload={w}" for c, w in product(CELLS, WORKLOADS)]


def _in_browser(page: Page) -> None:
    for view in ("trends", "compare"):
        ending = f"&base={commit_id(0)[:12]}" if view == "compare" else ""
        first, *others = (link + ending for link in _searches(view))
        visit(page, first)
        times = [page.evaluate(TIMED, link) for link in others]
        print(f"a filter in {view}, until it is drawn: {statistics.median(times):.0f} ms")


def _filters(address: str, pid: int) -> None:
    views = {view: _searches(view) for view in ("trends", "matrix", "tradeoff", "compare", "data")}
    views["overview"] = [f"overview?sort={order}" for order in ("worst", "newest", "widest")] * 4
    for view, searches in views.items():
        before, times = cpu_seconds(pid), [ask(address, search) * 1e3 for search in searches]
        cpu = (cpu_seconds(pid) - before) / len(times) * 1e3
        print(
            f"the answer to a filter in {view}: median {statistics.median(times):.0f} ms, "
            f"at most {max(times):.0f} ms; CPU {cpu:.0f} ms on average"
        )
    with ThreadPoolExecutor(10) as pool:  # an error would raise here
        mixed = [search for searches in views.values() for search in searches[:3]]
        answers = list(pool.map(lambda search: ask(address, search), mixed))
    print(f"ten clients at once: {len(answers)} answers, no error")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(sys.argv[1] if sys.argv[1:] else Path(scratch, "results"))
        if not folder.exists():
            generate(folder)
        print(f"load average: {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
        measure(folder)
