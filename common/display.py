"""Lets records of the lower layers show themselves without knowing the views that draw them."""

import re
from collections.abc import Callable
from typing import Any, ClassVar

# Control characters but tab and newline, the marks that reorder text, and lone surrogates.
_HIDDEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def visible(text: str) -> str:
    """Text in which whatever would steer a terminal or a browser is spelled out, as in `\\x1b`."""
    return _HIDDEN.sub(lambda found: ascii(found[0])[1:-1], text)


class Displayed:
    """Gives a class a notebook display. The top layer supplies the functions that draw."""

    __slots__ = ()
    render: ClassVar[Callable[[object], str]]
    render_page: ClassVar[Callable[[object], str]]
    render_chart: ClassVar[Callable[[Any], Any]]

    def _repr_html_(self) -> str:
        return Displayed.render(self)
