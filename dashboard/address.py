"""The page's whole state, which lives in its address."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl, urlencode

import pandas as pd

Address = Mapping[str, str]


def parse(search: str | None) -> Address:
    return dict(parse_qsl((search or "").removeprefix("?")))


def link(**values: Any) -> str:
    return "?" + urlencode(
        {key: value for key, value in values.items() if isinstance(value, str) and value}
    )


def series_link(row: pd.Series) -> str:
    """The detail of a series. A commit and a setup make it the detail of one point."""
    return link(view="detail", **{key: row[key] for key in ("machine", "benchmark", "params")})


def point_link(row: pd.Series) -> str:
    return f"{series_link(row)}&{link(commit=row['commit'], setup=row['setup'])[1:]}"
