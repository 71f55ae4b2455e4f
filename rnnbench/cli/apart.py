"""Runs a user's code in a process of its own, where an exit, a crash or a hang is only a result."""

import multiprocessing
import os
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

from rnnbench.errors import UsageError, how_it_ended

Item = TypeVar("Item")


class DiedError(Exception):
    """The message says how."""


def apart(
    produce: Callable[[Any, Callable[[Item], None]], None], argument: Any, timeout: float
) -> Iterator[Item]:
    """What `produce(argument, send)` sends, each within `timeout` seconds."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_serve, args=(produce, argument, theirs))
    item: Any
    process.start()
    theirs.close()
    try:
        while ready := wait([ours, process.sentinel], timeout):
            try:
                kind, item = ours.recv() if ours in ready else ("died", None)
            except EOFError:
                kind = "died"
            if kind == "died":
                process.join(5)
                raise DiedError(f"It {how_it_ended(process.exitcode or 0)}.")
            if kind == "done":
                return
            if kind == "raised":
                raise item
            yield item
        raise DiedError(
            f"It hung: no answer after {timeout:g} s. If it is only slow, raise --timeout."
        )
    finally:
        process.kill()
        process.join()


def _serve(produce: Callable[..., None], argument: Any, pipe: Connection) -> None:
    os.dup2(2, 1)  # what the code prints, from Python or from C, is not ours to output
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    last: tuple[str, Exception | None] = ("done", None)
    try:
        produce(argument, lambda item: pipe.send(("item", item)))
    except (UsageError, OSError) as error:
        last = "raised", UsageError(str(error))
    except Exception:
        last = "raised", RuntimeError(traceback.format_exc())
    print(end="", flush=True)
    pipe.send(last)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
