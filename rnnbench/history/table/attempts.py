"""Values that were kept, though a later attempt to measure them again failed."""

import pandas as pd

from rnnbench.history.table.lines import label
from rnnbench.history.table.workloads import series_words, shapes
from rnnbench.units import counted


def attempt_notes(rows: pd.DataFrame) -> list[str]:
    """One sentence without its full stop, or none."""
    if (retried := rows[rows["failed_attempt"].notna()]).empty:
        return []
    last = retried.iloc[-1]
    return [
        f"{counted(len(retried), 'value')} kept though a later attempt failed, such as "
        f"{series_words(label(last), shapes(retried))}: {last['failed_attempt'].rstrip('.')}"
    ]
