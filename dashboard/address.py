"""The page's whole state, which lives in its address."""

from collections.abc import Collection
from urllib.parse import parse_qsl, urlencode

import pandas as pd

from rnnbench.history.table.setups import Setup

ANY = "all"
HOME = "overview"


class Address:
    """What a link gives, and what a view makes of it.

    Defaults follow the newest results. So each choice is noted in `settled`, and the browser
    puts that in its address bar: a link from there keeps its meaning.
    """

    def __init__(self, search: str = "") -> None:
        self.given = dict(parse_qsl(search.removeprefix("?")))
        self.settled: dict[str, str] = {}
        self._refused: dict[str, str] = {}

    def take(self, name: str) -> str:
        self.settled[name] = self.given.get(name, "")
        return self.settled[name]

    def choose(self, name: str, options: Collection[str], default: str, fixed: bool = False) -> str:
        """A `fixed` default is the same whatever the results, so the address can leave it out."""
        value = self.given.get(name, default)
        if value not in options and value != default:
            self.refuse(name, f"this shows {default}" if default else "it is left out")
            value = default
        self.settled[name] = "" if fixed and value == default else value
        return value

    def refuse(self, name: str, instead: str) -> None:
        self._refused[name] = (
            f"The link has {name}={self.given[name]}, which is not here: {instead}."
        )

    def tell(self, notice: str) -> None:
        self._refused[notice] = notice

    @property
    def refusals(self) -> list[str]:
        return list(self._refused.values())

    def notices(self) -> list[str]:
        unused = [name for name in self.given if name not in self.settled | self._refused]
        return [
            *self.refusals,
            *(f"The link has {name}={self.given[name]}, which has no use here." for name in unused),
        ]

    def link(self, **changes: str) -> str:
        """Within the same view."""
        return f"?{query(**self.settled | changes)}"


def query(**values: object) -> str:
    return urlencode(
        {key: value for key, value in values.items() if isinstance(value, str) and value}
    )


def link(view: str, /, **values: object) -> str:
    """All views lie side by side, so it holds under any prefix."""
    return f"{'./' if view == HOME else view}?{query(**values)}".removesuffix("?")


def version_name(package: str) -> str:
    """The name under which the address holds a package's version."""
    return package if package == "torch" else f"with.{package}"


def series_link(row: pd.Series) -> str:
    """The detail of a series. A commit and a setup make it the detail of one point."""
    return link("detail", **{key: row[key] for key in ("machine", "benchmark", "params")})


def point_link(row: pd.Series) -> str:
    return f"{series_link(row)}&{query(commit=row['commit'], setup=row['setup'])}"


def finding_link(name: str) -> str:
    return link("finding", id=name)


def trend_link(
    row: pd.Series, setup: Setup, along: str, parameters: dict[str, str], mark: str = ""
) -> str:
    """Trends with this row's series in it. `parameters` are those of another project's row."""
    chosen = {
        version_name(name): version for name, version in setup.versions.items() if name != along
    }
    if pd.notna(row["metric"]):
        chosen |= {name: row[name] for name in ("cell", "workload", "dtype", "device")}
        chosen |= {"set": "rnn", "metric": "" if row["metric"] == "drift" else row["metric"]}
    else:
        chosen = {"setup": setup.name} if along == "commit" else chosen
        chosen |= {"set": "other", "benchmark": row["benchmark"]}
        chosen |= {f"p.{name}": value for name, value in parameters.items()}
    return link("trends", machine=row["machine"], x=along, **chosen, mark=mark)
