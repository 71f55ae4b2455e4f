"""Progress and notes, on standard error."""

import sys
import time
from collections.abc import Iterator, Sequence
from functools import cache
from typing import TypeVar

from tqdm import tqdm

_BETWEEN_LINES = 60.0  # seconds
Item = TypeVar("Item")


def progress(items: Sequence[Item], label: str) -> Iterator[Item]:
    """A bar on a terminal. A log gets a plain line now and then, and none for what is quick."""
    if sys.stderr.isatty() and items:
        yield from tqdm(items, label, unit="step", leave=None)
        return
    last = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - last > _BETWEEN_LINES:
            print(f"{label}: {done} of {len(items)}", file=sys.stderr)
            last = time.monotonic()
        yield item


@cache
def say_once(text: str) -> None:
    """However many commits or series it holds for."""
    tqdm.write(f"rnnbench: {text}", sys.stderr)
