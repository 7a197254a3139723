import asyncio
import gzip

import httpx2
import pytest
from fastapi import FastAPI, Request
from source_servers import NO_TELEMETRY, serving
from stub_web import PUBLIC, stub_web

from toolweave import ToolError
from toolweave.tools import web_tools

PRIVATE = [
    *("127.0.0.1", "10.0.0.1", "172.16.0.1", "192.168.1.1", "169.254.0.7", "100.64.0.1", "0.0.0.0"),
    *("224.0.0.1", "192.0.0.192", "::1", "::", "fe80::1", "fd00::1", "fec0::1", "ff02::1", "::10.0.0.1"),
    *("::ffff:10.0.0.1", "64:ff9b::a00:1", "64:ff9b:1::1", "2002:a00:1::"),
]


def fetcher(answer, names=None, **options):
    return stub_web(answer, names, **options)["fetch_page"]


def recording(seen, *responses):
    def answer(request):
        seen.append(request)
        return responses[min(len(seen), len(responses)) - 1]

    return answer


def redirect(location):
    return httpx2.Response(302, headers={"location": location})


async def test_a_page_becomes_markdown_with_whole_links():
    html = """<html><head><title> Tea
      time </title><style>p{}</style></head><body><h1>Tea</h1><script>alert(1)</script>
      <p>See <a href="../green">green</a> <a href="http://[bad">or</a> <b>black</b>.</p></body></html>"""
    assert await fetcher(html)("https://tea.test/kinds/all") == {
        "url": "https://tea.test/kinds/all",
        "title": "Tea time",
        "markdown": "# Tea\n\nSee [green](https://tea.test/green) or **black**.\n",
    }


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("text/html; charset=gbk", "<p>绿茶</p>".encode("gbk")),
        ("text/html", '<meta charset="gbk"><p>绿茶</p>'.encode("gbk")),
        ("text/plain; charset=nonsense", "绿茶".encode()),
        ("text/markdown", "绿茶".encode()),
    ],
)
async def test_a_page_is_read_in_its_own_encoding(kind, body):
    fetch = fetcher(lambda request: httpx2.Response(200, content=body, headers={"content-type": kind}))
    assert (await fetch("http://tea.test"))["markdown"].strip() == "绿茶"


@pytest.mark.parametrize("address", PRIVATE)
async def test_a_private_address_is_refused_as_itself_by_name_and_after_a_redirect(address):
    literal = f"http://[{address}]/" if ":" in address else f"http://{address}/"
    for target in (literal, "http://inside.test/"):
        seen = []
        fetch = fetcher(recording(seen, redirect(target)), {"inside.test": [PUBLIC, address]})
        for url in (target, "http://outside.test/"):
            with pytest.raises(ToolError, match="private address"):
                await fetch(url)
        assert [request.headers["host"] for request in seen] == ["outside.test"]


async def test_the_request_goes_to_the_address_that_was_checked():
    seen, answers = [], iter([[PUBLIC], ["127.0.0.1"]])
    fetch = fetcher(recording(seen, httpx2.Response(200, html="hi")), {"tea.test": lambda: next(answers)})
    await fetch("https://tea.test:8443/a?b=1")
    assert str(seen[0].url) == f"https://{PUBLIC}:8443/a?b=1"
    assert (seen[0].headers["host"], seen[0].extensions["sni_hostname"]) == ("tea.test:8443", "tea.test")


async def test_the_next_address_is_tried_when_one_is_unreachable():
    def answer(request):
        if request.url.host != PUBLIC:
            raise httpx2.ConnectError("unreachable")
        return httpx2.Response(200, html="hi")

    page = await fetcher(answer, {"tea.test": ["2606:2800::1", PUBLIC]})("http://tea.test")
    assert page["markdown"] == "hi\n"


@pytest.mark.parametrize(
    "url", ["file:///notes.txt", "ftp://a.test", "a.test", "http://u:p@a.test", "http://a.test:x", ""]
)
async def test_only_plain_web_addresses_are_fetched(url):
    seen = []
    with pytest.raises(ToolError, match="URL"):
        await fetcher(recording(seen))(url)
    assert seen == []


async def test_hosts_can_be_limited_also_after_a_redirect():
    seen = []
    fetch = fetcher(recording(seen, redirect("//eviltea.test/")), hosts=["Tea.test"])
    with pytest.raises(ToolError, match=r"eviltea\.test is not among"):
        await fetch("http://www.tea.test")
    assert len(seen) == 1


async def endless(chunk, pause):
    while True:
        yield chunk
        await asyncio.sleep(pause)


async def once(chunk):
    yield chunk


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (lambda: httpx2.Response(200, content=endless(b"x" * 900, 0)), "1,000 bytes"),
        (lambda: httpx2.Response(200, content=endless(b"x", 0.05)), "limit of 0.5 s"),
        (
            lambda: httpx2.Response(
                200, content=once(gzip.compress(b"x" * 5000)), headers={"content-encoding": "gzip"}
            ),
            "1,000 bytes",
        ),
        (lambda: redirect("/again"), "redirects more than 5"),
        (lambda: httpx2.Response(404), "HTTP 404"),
        (lambda: httpx2.Response(200, headers={"content-type": "application/pdf"}), "not a web page"),
    ],
)
async def test_limits_hold(response, message):
    with pytest.raises(ToolError, match=message):
        await fetcher(lambda request: response(), max_bytes=1000, max_seconds=0.5)("http://tea.test")


async def test_a_private_host_that_was_allowed_is_fetched_from_a_real_server():
    app = FastAPI(telemetry=NO_TELEMETRY)

    @app.get("/")
    def home(request: Request):
        return request.headers["host"]

    async def resolve(host):
        return ["127.0.0.1"]

    with serving(app) as url:
        url = url.replace("127.0.0.1", "wiki.test")
        page = await web_tools(private_hosts=["wiki.test"], resolver=resolve)["fetch_page"](url)
    assert page["markdown"] == f'"{url.removeprefix("http://")}"'
