"""Serves the dashboard with waitress."""

import errno
import gc
import ipaddress
import logging
import signal
import socket
import sys
from pathlib import Path

import waitress

from rnnbench.errors import UsageError

from .app import create_app

_YOUNG_OBJECTS = 100_000  # between collections: more than drawing a page leaves behind


def serve(folder: Path, host: str, port: int) -> None:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise UsageError(
                f"port {port} is in use; pass another with --port, or --port 0 for any"
            ) from None
        raise UsageError(
            f"can't listen on {host} port {port}: {error}; check --host and --port"
        ) from None
    address, port = listener.getsockname()[:2]
    if not ipaddress.ip_address(address).is_loopback:
        print(
            f"rnnbench: warning: {host} is a public address, and the dashboard has no login",
            file=sys.stderr,
        )
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # a page load always queues a few
    server = waitress.create_server(create_app(folder), sockets=[listener], threads=8)
    # Dash's own handlers deadlock on two signals at once, as when make passes one on. They serve
    # only streamed responses, of which there are none here.
    for stopping in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stopping, signal.default_int_handler)
    gc.freeze()  # or each collection while results are read would visit all of the libraries
    gc.set_threshold(_YOUNG_OBJECTS)
    sys.setswitchinterval(0.001)  # or that reading holds up each piece of a response
    print(
        f"Dashboard: http://{f'[{host}]' if ':' in host else host}:{port}/  (Ctrl-C stops it)",
        flush=True,
    )
    server.run()
