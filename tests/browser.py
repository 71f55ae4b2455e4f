"""Finds a Chromium for the tests. As a script, it installs one or says what to install."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

NAMES = ("chromium", "google-chrome", "chromium-browser")


def system_chromium():
    return os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, NAMES)), None)


def launch(playwright):
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    return playwright.chromium.launch(executable_path=system_chromium(), args=quiet)


def install():
    with sync_playwright() as playwright:
        if system_chromium() or Path(playwright.chromium.executable_path).exists():
            return
    if shutil.which("apt-get") and os.geteuid() == 0:
        subprocess.run(["apt-get", "update", "-qq"])
        if not subprocess.run(["apt-get", "install", "-y", "-qq", "chromium"]).returncode:
            return
    if subprocess.run([sys.executable, "-m", "playwright", "install", "chromium"]).returncode:
        sys.exit(
            "The tests need Chromium. Install it (on Debian: sudo apt-get install chromium), "
            "or set CHROMIUM to the path of Chrome or Chromium."
        )


if __name__ == "__main__":
    install()
