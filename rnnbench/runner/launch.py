"""Runs asv's benchmark script in an environment. It is a script, and needs only Python itself.

Before that script's arguments come the rnnbench to lend and a scratch folder. Either may be "".
"""

import importlib.util
import os
import runpy
import shutil
import signal
import sys


def _end_with_parent(leftovers: list[str]) -> None:
    """asv's fork server outlives a killed parent. So a watcher waits for the parent's end of
    standard input to close, and then ends the whole process group.
    """
    if os.fork():
        return
    os.closerange(1, 3)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    group = os.getpgid(0)
    os.read(0, 1)
    os.setpgid(0, 0)
    try:
        os.killpg(group, signal.SIGKILL)
    finally:
        for folder in leftovers:
            shutil.rmtree(folder, ignore_errors=True)
        os._exit(0)


def _import_rnnbench(folder: str) -> None:
    """Only this package: its neighbours belong to another environment."""
    spec = importlib.util.spec_from_file_location("rnnbench", os.path.join(folder, "__init__.py"))
    assert spec and spec.loader
    sys.modules["rnnbench"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


if __name__ == "__main__":
    package, scratch, *sys.argv = sys.argv[1:]
    if sys.argv[1] == "run_server":
        _end_with_parent([os.path.dirname(sys.argv[3]), scratch])
    if package:
        _import_rnnbench(package)
    runpy.run_path(sys.argv[0], run_name="__main__")
