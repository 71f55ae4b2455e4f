"""The name of a gradient."""


class Gradient(str):
    """Reads as `grad_NAME`. Its type says that it is a gradient: an output may have any name."""

    of: str

    def __new__(cls, of: str) -> "Gradient":
        name = super().__new__(cls, f"grad_{of}")
        name.of = of
        return name

    def __getnewargs__(self) -> tuple[str]:
        return (self.of,)


def is_gradient(name: str) -> bool:
    return isinstance(name, Gradient)


def tensor_of(name: str) -> str:
    """The tensor whose gradient it is, or else itself."""
    return name.of if isinstance(name, Gradient) else name
