"""Draws runs, plans and workflows: as HTML for notebooks and browsers, as SVG or Mermaid, and as charts."""

from typing import TYPE_CHECKING

from toolweave.common.extras import lazy_names

if TYPE_CHECKING:
    from toolweave.views.charts import chart
    from toolweave.views.pages import html, page, trace_page
    from toolweave.views.workflows import graph_mermaid, graph_svg

__all__ = ["chart", "graph_mermaid", "graph_svg", "html", "page", "trace_page"]

if not TYPE_CHECKING:
    __getattr__ = lazy_names(
        __name__,
        {"chart": ".charts", "graph_mermaid": ".workflows", "graph_svg": ".workflows"}
        | dict.fromkeys(("html", "page", "trace_page"), ".pages"),
    )
