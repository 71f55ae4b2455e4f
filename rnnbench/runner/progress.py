"""Progress, on standard error."""

import sys

from tqdm import tqdm


def progress_bar(total: int, label: str, unit: str = "step") -> tqdm:
    """One inside another is taken away when it is done."""
    pause = 0.1 if sys.stderr.isatty() else 15  # a log needs few updates
    return tqdm(total=total, desc=label, unit=unit, mininterval=pause, maxinterval=60, leave=None)
