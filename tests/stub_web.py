"""Web tools on a stub resolver and a stub transport, so that no packet leaves."""

import httpx2

from toolweave.tools import web_tools

PUBLIC = "93.184.216.34"


def stub_web(answer, names=None, **options):
    """`answer` is a page's HTML, or a function of the request. Any name not in `names` is public."""

    async def resolve(host):
        found = (names or {}).get(host, [PUBLIC])
        return found() if callable(found) else found

    handler = answer if callable(answer) else lambda request: httpx2.Response(200, html=answer)
    return web_tools(resolver=resolve, transport=httpx2.MockTransport(handler), **options)
