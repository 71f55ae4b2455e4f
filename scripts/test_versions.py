"""Runs the tests of the measuring layers under each torch version that is named."""

import subprocess
import sys
from pathlib import Path

from rnnbench.runner.builds import installer, torches
from rnnbench.runner.builds.working import asv_config, torch_environment

TESTS = [f"tests/{layer}" for layer in ("cases", "variants", "judge", "measure")]


def passes(version: str) -> bool:
    env = torch_environment(asv_config(Path.cwd(), None, "tests"), {"torch": version})
    numpy = torches.numpy_for(env.requirements["torch"])
    installer.pip(env.folder, "install", "pytest", "hypothesis", "pandas", "orjson", numpy)
    print(f"torch {env.requirements['torch']}", flush=True)
    return not subprocess.run([env.folder / "bin/python", "-m", "pytest", "-q", *TESTS]).returncode


if __name__ == "__main__":
    failed = [version for version in sys.argv[1:] if not passes(version)]
    sys.exit(f"Failed on torch {', '.join(failed)}" if failed else 0)
