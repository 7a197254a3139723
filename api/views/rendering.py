"""The template environment. Whatever a template prints is escaped, and its control characters spelled out."""

from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from toolweave.common.display import visible
from toolweave.views import wording

_TEMPLATES = Path(__file__).parent / "templates"


def _as_text(value: Any) -> Any:
    return visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters["percent"] = lambda share: f"{share * 100:.2f}%"
    environment.globals["say"] = wording
    return environment


def macros(template: str) -> Any:
    return _environment().get_template(template).module
