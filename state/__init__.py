"""All SQL: checkpoints, runs, the journal, requests and traces."""

from typing import TYPE_CHECKING

from ..common.extras import lazy_names

if TYPE_CHECKING:
    from .requests import Request
    from .run import Run
    from .saver import SqlSaver
    from .store import Store

__all__ = ["Request", "Run", "SqlSaver", "Store"]

if not TYPE_CHECKING:
    __getattr__ = lazy_names(
        __name__, {"Request": ".requests", "Run": ".run", "SqlSaver": ".saver", "Store": ".store"}
    )
