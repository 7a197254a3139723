"""Workflows: declared, checked, compiled and run."""

from typing import TYPE_CHECKING

from ..common.extras import lazy_names

if TYPE_CHECKING:
    from .workflow import Workflow

__all__ = ["Workflow"]

if not TYPE_CHECKING:
    __getattr__ = lazy_names(__name__, {"Workflow": ".workflow"})
