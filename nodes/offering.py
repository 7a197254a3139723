"""Which of a group's tools the model is offered in a round."""

import asyncio
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any

from ..state.entries import Entry
from ..state.journal import Journal
from ..tools.tool import Tool, as_tool
from ..tools.toolset import Toolset
from . import builtins
from .answers import READ_ON
from .gateway import has_scopes
from .models.prompt import Offer
from .site import Site

if TYPE_CHECKING:
    from ..tools.index import ToolIndex

MOST_TOOLS = 128  # OpenAI refuses a request with more
_FOUND_BY_A_SEARCH = 5


class Catalog:
    """All that a group could offer: its own tools, the tools under its skills, and the built-in ones."""

    def __init__(
        self,
        own: Toolset,
        *,
        final: Tool | None,
        search_above: int,
        top_k: int,
        embeddings: Any,
        strict: bool,
    ) -> None:
        self.own, self.top_k, self._embeddings, self._strict = own, top_k, embeddings, strict
        self.searched = len(own) > min(search_above, MOST_TOOLS - 4)
        self.pager = self._builtin(builtins.read_result)
        self.hand_back = self._builtin(builtins.hand_back)
        self.search = self._builtin(
            builtins.search_tools(partial(self.find, count=_FOUND_BY_A_SEARCH, fill=False))
        )
        self.final = final and self._builtin(final)
        self.offer = lru_cache(maxsize=64)(self._offer)

    def _builtin(self, source: Any) -> Tool:
        tool = as_tool(source)
        return tool.with_options(
            name=f"toolweave_{tool.name}" if self.own.find(tool.name) else tool.name, reads=[]
        )

    @cached_property
    def tools(self) -> Toolset:
        extras = filter(None, (self.pager, self.hand_back, self.search, self.final))
        return Toolset([*self.own, *extras, *(base for tool in self.own for base in tool.base_tools)])

    @cached_property
    def index(self) -> "ToolIndex":
        from ..tools.index import ToolIndex

        return ToolIndex(list(self.own), embeddings=self._embeddings)

    async def find(self, site: Site, query: str, *, count: int, fill: bool) -> list[Tool]:
        """The best of the tools that this user may be offered now."""
        among = [tool.name for tool in self.own if _applies(tool, site)]
        return await asyncio.to_thread(lambda: self.index.search(query, count, among=among, fill=fill))

    def _offer(self, names: tuple[str, ...]) -> Offer:
        return Offer(self.tools.only(names), strict=self._strict)


class Offering:
    """One visit's offer. Tools are only ever added at its end, so providers' prompt caches keep hitting."""

    def __init__(self, catalog: Catalog, fixed: Iterable[Tool | None]) -> None:
        self._catalog = catalog
        self._fixed = [tool.name for tool in fixed if tool]
        self._names: dict[str, None] = {} if catalog.searched else dict.fromkeys(catalog.own.by_name)
        self._used: set[str] = set()

    def _add(self, names: Iterable[str]) -> None:
        """Along with what they must run after."""
        queue = list(names)
        for name in queue:
            if name not in self._names and (tool := self._catalog.tools.by_name.get(name)):
                self._names[name] = None
                queue += tool.after

    async def open(
        self, site: Site, request: str, used: Sequence[str], answers: Iterable[str], forced: str
    ) -> None:
        """`used` and `answers` are the tools called, and what they said, earlier in the conversation."""
        catalog = self._catalog
        if catalog.searched:
            found = await catalog.find(site, request, count=catalog.top_k, fill=True)
            self._used = {name for name in (*used, forced) if name in catalog.own.by_name}
            self._add([catalog.search.name, *(name for name in (*used, forced) if name in self._used)])
            self._add(tool.name for tool in found)
        if any(answer.endswith(READ_ON) for answer in answers):
            self._add([catalog.pager.name])

    def learn(self, calls: Iterable[Entry], journal: Journal) -> None:
        catalog = self._catalog
        for call in calls:
            self._used.add(call.name)
            if call.data.get("told", "").endswith(READ_ON):
                self._add([catalog.pager.name])
            if call.name == catalog.search.name and call.status == "done":
                self._add(found["name"] for found in call.result)
            elif (
                call.status == "failed"
                and (call.data.get("skill") or journal.children(call.key))
                and (skill := catalog.tools.find(call.name))
            ):
                self._add(tool.name for tool in skill.base_tools)

    def now(self, site: Site) -> Offer:
        tools = self._catalog.tools.by_name
        names = [name for name in self._names if _applies(tools[name], site)]
        if (excess := len(names) + len(self._fixed) - MOST_TOOLS) > 0:
            spare = sorted(
                (name for name in names if name != self._catalog.search.name), key=self._used.__contains__
            )
            names = [name for name in names if name not in spare[:excess]]
        return self._catalog.offer(
            (*self._fixed, *names) if self._catalog.searched else (*names, *self._fixed)
        )


class _Asking:
    """What a `when` rule may see."""

    def __init__(self, site: Site) -> None:
        self._site, self.user = site, site.scope.session.user

    @property
    def state(self) -> Any:
        return self._site.state()


def _applies(tool: Tool, site: Site) -> bool:
    session = site.scope.session
    if not has_scopes(tool, session.user) or (site.scope.readonly and not tool.readonly):
        return False
    if tool.when is None:
        return True
    try:
        return bool(tool.when({}, _Asking(site)))
    except Exception:
        return False  # a rule that fails must not offer the tool
