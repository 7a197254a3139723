"""Web pages as Markdown."""

import asyncio
import contextlib
import re
from collections.abc import Collection
from typing import Any, TypedDict, Unpack
from urllib.parse import urljoin

import httpx2

from ...common.errors import DeclarationError, ToolError
from ...common.extras import require
from ..context import ToolContext
from ..options import several
from ..tool import Tool, tool
from ..toolkit import Selection, Toolkit, chosen, configured
from .fetching import Download, Fetcher, Resolver, system_resolver

_NOT_CONTENT = ["title", "script", "style", "noscript", "template", "svg", "iframe"]


class Page(TypedDict):
    url: str
    title: str
    markdown: str


def web_tools(
    *,
    save_with: Tool | None = None,
    hosts: Collection[str] | None = None,
    private_hosts: Collection[str] = (),
    max_bytes: int = 2_000_000,
    max_seconds: float = 20,
    resolver: Resolver = system_resolver,
    transport: httpx2.AsyncBaseTransport | None = None,
    **selection: Unpack[Selection],
) -> Toolkit:
    """`fetch_page`, and with `save_with` the skill `save_webpage_as_markdown`. Needs the `web` extra.

    `save_with` is a tool that takes `path` and `content`, such as `file_tools(root)["write_file"]`.
    `hosts` limits fetching to those domains and their subdomains. Private addresses are refused, except
    those of `private_hosts`. `resolver` and `transport` replace the network, for tests.
    """
    require("markdownify", "web")
    if save_with is not None and not (
        isinstance(save_with, Tool) and {"path", "content"} <= set(save_with.parameters.shape.fields)
    ):
        raise DeclarationError(
            "save_with= takes a tool with `path` and `content`, such as file_tools(root)['write_file']."
        )
    fetcher = Fetcher(
        hosts=None if hosts is None else [name.lower() for name in several(hosts)],
        private_hosts=[name.lower() for name in several(private_hosts)],
        max_bytes=max_bytes,
        max_seconds=max_seconds,
        resolver=resolver,
        transport=transport,
    )

    @tool(reads="web", untrusted=True, timeout=max_seconds + 20)
    async def fetch_page(url: str) -> Page:
        """Fetch a web page, as Markdown."""
        return await asyncio.to_thread(_page, await fetcher.get(url))

    names = ["fetch_page", *(["save_webpage_as_markdown"] if save_with else [])]
    tools = [configured(fetch_page, names, selection)]
    if save_with:
        tools.append(configured(_saving_skill(tools[0], save_with), names, selection))
    taken = chosen(names, selection)
    return Toolkit(item for name, item in zip(names, tools, strict=True) if name in taken)


def _saving_skill(fetch: Tool, write: Tool) -> Tool:
    @tool(uses=[fetch, write], timeout=None)
    async def save_webpage_as_markdown(url: str, path: str, ctx: ToolContext) -> dict[str, Any]:
        """Fetch a web page and save it as a Markdown file, without reading it."""
        page = await ctx.call(fetch, url=url)
        await ctx.call(write, path=path, content=page["markdown"])
        return {"path": path, "title": page["title"], "characters": len(page["markdown"])}

    return save_webpage_as_markdown


def _page(download: Download) -> Page:
    if "html" not in download.content_type:
        text = download.body.decode(download.charset or "utf-8-sig", errors="replace")
        return Page(url=download.url, title="", markdown=text)
    soup = require("bs4", "web").BeautifulSoup(download.body, "html.parser", from_encoding=download.charset)
    title = " ".join(soup.title.get_text().split()) if soup.title else ""
    for element in soup(_NOT_CONTENT):
        element.extract()
    for tag, attribute in (("a", "href"), ("img", "src")):
        for element in soup(tag, **{attribute: True}):
            link = element.attrs.pop(attribute)
            if not link.strip().lower().startswith(("data:", "javascript:")):
                with contextlib.suppress(ValueError):  # a malformed link is left out
                    element[attribute] = urljoin(download.url, link)
    try:
        text = require("markdownify", "web").MarkdownConverter(heading_style="ATX").convert_soup(soup)
    except RecursionError:
        raise ToolError("The page's elements are nested too deeply to be read.") from None
    return Page(url=download.url, title=title, markdown=re.sub(r"\n{3,}", "\n\n", text).strip() + "\n")
