"""What this machine is, found without torch."""

import os
import platform
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

from rnnbench.errors import UsageError


def _first_line(*command: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=20, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.partition("\n")[0].strip()


@cache
def cpu_model() -> str:
    info = Path("/proc/cpuinfo")
    if not info.exists():
        return _first_line("sysctl", "-n", "machdep.cpu.brand_string") or platform.machine()
    with info.open() as file:
        facts = dict(re.findall(r"^(\w[\w ]*?)\s*: *(.*)$", file.read(8192), re.MULTILINE))
    name = facts.get("model name", platform.machine())
    if "CPU part" in facts:
        return f"{name} part {facts['CPU part']}"
    if not re.search(r"\d{3}", name):  # a virtual machine may give one name to several generations
        return f"{name} family {facts.get('cpu family', '')} model {facts.get('model', '')}"
    return name


def core_count() -> int:
    return os.cpu_count() or 1


def thread_count() -> int:
    """The threads that torch gets in a benchmark. One gives the steadiest times."""
    setting = os.environ.get("RNNBENCH_THREADS") or "1"
    if not setting.isdecimal() or int(setting) < 1:
        raise UsageError(f"RNNBENCH_THREADS must be a whole number from 1, got {setting!r}")
    return int(setting)


@cache
def gpu_model() -> str:
    """Empty where there is none. It is asked in another process, so that this one may fork."""
    return _first_line(sys.executable, "-IS", str(Path(__file__).with_name("gpu_name.py")))


def has_gpu() -> bool:
    """NVIDIA's or AMD's. Intel's can't be told from the one that drives a laptop's screen."""
    return bool(gpu_model()) or Path("/dev/kfd").exists()


def machine_name() -> str:
    """The same on like hardware, whatever the host is called."""
    words = f"{cpu_model()} {core_count()}core {gpu_model()}".lower()
    words = re.sub(r"\((r|tm)\)|\b(cpu|processor)\b|@.*?ghz", " ", words)
    return "-".join(re.findall(r"[a-z0-9]+", words))
