"""Lets records of the lower layers show themselves without knowing the views that draw them."""

from collections.abc import Callable
from typing import ClassVar


class Displayed:
    """Gives a class a notebook display. The top layer supplies `render`."""

    __slots__ = ()
    render: ClassVar[Callable[[object], str]]

    def _repr_html_(self) -> str:
        return Displayed.render(self)
