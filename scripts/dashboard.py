"""The dashboard's figures on a generated history of 2.5 million values. It needs Linux."""

import json
import re
import statistics
import subprocess
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from playwright.sync_api import sync_playwright

from scripts.history import generate
from tests.browser import launch
from tests.shell import BIN

OUTPUTS = [("tabs", "children"), ("page", "children"), ("shown", "data")]


def ask(address: str, search: str) -> tuple[float, int]:
    """The seconds and bytes of the request that the browser makes when the address changes."""
    body = {
        "output": "..{}..".format("...".join(map(".".join, OUTPUTS))),
        "outputs": [{"id": name, "property": part} for name, part in OUTPUTS],
        "inputs": [{"id": "address", "property": "data", "value": {"search": search}}],
        "changedPropIds": ["address.data"],
    }
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(
        f"{address}_dash-update-component", json.dumps(body).encode(), headers
    )
    start = time.perf_counter()
    with urllib.request.urlopen(request) as response:
        size = len(response.read())
    return time.perf_counter() - start, size


def measure(results: Path) -> None:
    with sync_playwright() as playwright:
        page, start = launch(playwright).new_page(), time.perf_counter()
        page.set_default_timeout(120_000)
        command = [str(BIN / "rnnbench"), "dashboard", str(results), "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout
                address = server.stdout.readline().split()[1]
                page.goto(address)
                for what, selector in (
                    ("first chart", ".scatterlayer .trace"),
                    ("findings", ".finding"),
                ):
                    page.wait_for_selector(selector, state="attached")
                    print(f"{what}: {time.perf_counter() - start:.1f} s after starting")
                page.wait_for_timeout(3000)
                reloads = []
                for _ in range(3):
                    start = time.perf_counter()
                    page.reload()
                    page.wait_for_selector(".scatterlayer .trace", state="attached")
                    reloads.append(time.perf_counter() - start)
                    page.wait_for_timeout(2000)
                print(f"reload, until the chart is drawn: {statistics.median(reloads):.1f} s")
                page.close()
                _filters(address)
                peak = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())
                print(f"the server's peak memory: {int(peak[0]) / 1e6:.2f} GB")
            finally:
                server.terminate()


def _filters(address: str) -> None:
    searches = []
    for view in ("trends", "compare", "data"):
        own = [
            f"?view={view}&benchmark=suite{n // 10}.Group.time_case{n}" for n in range(0, 200, 10)
        ]
        times, sizes = zip(*(ask(address, search) for search in own))
        middle, most = statistics.median(times) * 1e3, max(times) * 1e3
        print(
            f"a filter in {view}: median {middle:.0f} ms, at most "
            f"{most:.0f} ms, {max(sizes) / 1e3:.0f} kB"
        )
        searches += own
    with ThreadPoolExecutor(10) as pool:  # an error would raise here
        answers = list(pool.map(lambda search: ask(address, search), [*searches, *["?"] * 10]))
    print(f"ten clients at once: {len(answers)} answers, no error")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure(generate(Path(scratch, "large")) / "results")
