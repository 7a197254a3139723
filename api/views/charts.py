"""Charts of figures across runs."""

from collections.abc import Sequence
from typing import Any

from toolweave.common.extras import require
from toolweave.state.statistics import Statistics, Usage
from toolweave.views import wording

_TOOLS_SHOWN = 15
# Grey text on a clear background reads in light and dark notebooks alike.
_INK, _STRONG, _SOFT, _BAD = "#7d8694", "#3b82f6", "#9ec2fa", "#ef5a5a"
_STYLE = {
    **dict.fromkeys(("text.color", "axes.edgecolor", "xtick.color", "ytick.color"), _INK),
    **dict.fromkeys(("figure.facecolor", "axes.facecolor"), "none"),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "axes.spines.bottom", "ytick.left"), False),
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "axes.titlesize": 11,
    "legend.frameon": False,
    "text.parse_math": False,  # a name with dollar signs is text
}


def chart(stats: Statistics) -> Any:
    """A matplotlib Figure: latency and failures for each tool, time saved, and tokens for each model."""
    pyplot = require("matplotlib.pyplot", "notebook")
    tools = [tool for tool in stats.tools if tool.p95 is not None][:_TOOLS_SHOWN]
    heights = [0.9 + 0.4 * len(tools), 0.7 + 0.4 * max(len(stats.models), 2)]
    with pyplot.rc_context(_STYLE):
        figure, ((latency, failures), (saved, tokens)) = pyplot.subplots(
            2, 2, figsize=(10, sum(heights)), layout="constrained", height_ratios=heights, width_ratios=[3, 2]
        )
        _latency(latency, tools)
        rates = [tool.failure_rate for tool in tools]
        _bars(failures, "Failure rate", _names(tools), rates, [f"{rate:.1%}" for rate in rates], _BAD)
        times = [stats.serial, stats.serial - stats.saved]
        labels = [wording.duration(seconds) for seconds in times]
        _bars(saved, "Time in tools", ["one at a time", "as run"], times, labels, [_SOFT, _STRONG])
        used = [model.input_tokens + model.output_tokens for model in stats.models]
        _bars(tokens, "Tokens", _names(stats.models), used, [f"{number:,}" for number in used], _STRONG)
    pyplot.close(figure)  # or a notebook would show it twice
    return figure


def _names(usages: Sequence[Usage]) -> list[str]:
    return [wording.line(usage.name, 30) for usage in usages]


def _bars(
    axes: Any, title: str, names: Sequence[str], values: Sequence[float], labels: Sequence[str], color: Any
) -> Any:
    bars = axes.barh(range(len(names)), values, height=0.62, color=color)
    axes.bar_label(bars, labels, padding=4, fontsize=9)
    axes.set_yticks(range(len(names)), names)
    axes.set(title=title, xticks=[], xlim=(0, (max(values, default=0) or 1) * 1.35))
    axes.set_ylim(max(len(names), 2) - 0.5, -0.5)
    return bars


def _latency(axes: Any, tools: Sequence[Usage]) -> None:
    labels = [f"{wording.duration(tool.p50)} / {wording.duration(tool.p95)}" for tool in tools]
    slow = _bars(axes, "Latency", _names(tools), [tool.p95 or 0 for tool in tools], labels, _SOFT)
    usual = axes.barh(range(len(tools)), [tool.p50 for tool in tools], height=0.62, color=_STRONG)
    if tools:
        axes.legend([usual, slow], ["p50", "p95"], loc="lower right", ncols=2)
