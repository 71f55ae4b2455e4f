"""Shows what a long check is at, on a terminal and never in a log."""

import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

PATIENCE = 5.0  # seconds before anything is shown
_CLEAR = "\r\x1b[K"


@contextmanager
def progress(subject: str) -> Iterator[Callable[[str], None]]:
    """Yields a function that takes what is being tried now."""
    stream, steps = sys.stderr, ["its first call"]
    if stream is None or not stream.isatty():
        yield lambda _: None
        return
    started, done = time.monotonic(), threading.Event()

    def show() -> None:
        if done.wait(PATIENCE):
            return
        while not done.is_set():
            seconds = time.monotonic() - started
            line = f"checking {subject}: {seconds:.0f} s, trial {len(steps)}, {steps[-1]}"
            stream.write(_CLEAR + line[: shutil.get_terminal_size().columns - 1])
            stream.flush()
            done.wait(0.5)
        stream.write(_CLEAR)
        stream.flush()

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield steps.append
    finally:
        done.set()
        thread.join()
