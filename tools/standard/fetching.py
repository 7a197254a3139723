"""Downloads from the public internet only, within limits of size and time."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import httpx2

from ...common.errors import ToolError, listing

Resolver = Callable[[str], Awaitable[Sequence[str]]]

_MOST_REDIRECTS = 5
_TEXT_TYPES = ("text/", "json", "xml", "yaml")
_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
# Not public, although some versions of `ipaddress` say so. The last is Azure's host endpoint.
_ALSO_PRIVATE = [ip_network(block) for block in ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32")]


async def system_resolver(host: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


def is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address):
        translated = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        if inner := address.ipv4_mapped or address.sixtofour or translated:
            return is_public(inner)
        return address.is_global and address in _GLOBAL_UNICAST
    return address.is_global and not address.is_multicast and not any(address in n for n in _ALSO_PRIVATE)


@dataclass(frozen=True, slots=True)
class Download:
    url: str
    """After redirects."""
    content_type: str
    charset: str | None
    body: bytes


@dataclass(frozen=True, slots=True, kw_only=True)
class Fetcher:
    hosts: Collection[str] | None
    private_hosts: Collection[str]
    max_bytes: int
    max_seconds: float
    resolver: Resolver
    transport: httpx2.AsyncBaseTransport | None

    async def get(self, address: str) -> Download:
        try:
            async with asyncio.timeout(self.max_seconds):
                url = httpx2.URL(address.strip())
                for _ in range(_MOST_REDIRECTS + 1):
                    answer = await self._visit(url)
                    if isinstance(answer, Download):
                        return answer
                    url = url.join(answer)
        except TimeoutError:
            raise ToolError(f"The page did not arrive within the limit of {self.max_seconds:g} s.") from None
        except (httpx2.InvalidURL, UnicodeError) as error:
            raise ToolError(f"That is not a valid URL: {error}") from None
        raise ToolError(f"The page redirects more than {_MOST_REDIRECTS} times.")

    async def _addresses(self, url: httpx2.URL) -> Sequence[str]:
        if url.scheme not in ("http", "https") or not url.host or url.userinfo:
            raise ToolError("The URL must begin with http:// or https://, and hold no user name or password.")
        host = url.host.rstrip(".")
        exempt = host in self.private_hosts
        if not (exempt or self.hosts is None or any(f".{host}".endswith(f".{name}") for name in self.hosts)):
            raise ToolError(f"{host} is not among the hosts that may be fetched: {listing(self.hosts)}.")
        try:
            addresses: Sequence[str] = [str(ip_address(host))]
        except ValueError:
            try:
                addresses = await self.resolver(url.raw_host.decode())
            except socket.gaierror:
                addresses = []
        if not addresses:
            raise ToolError(f"The host {host} was not found.")
        if not exempt and not all(is_public(ip_address(address)) for address in addresses):
            raise ToolError(f"{host} is a private address. Only public ones may be fetched.")
        return addresses

    async def _visit(self, url: httpx2.URL) -> Download | str:
        """The page, or where it redirects to."""
        *others, last = await self._addresses(url)
        for address in others:
            try:
                return await self._request(url, address)
            except (httpx2.ConnectError, httpx2.ConnectTimeout):
                continue
        return await self._request(url, last)

    async def _request(self, url: httpx2.URL, address: str) -> Download | str:
        # It connects to the address that was checked: a second lookup, or a proxy's, might give another.
        async with (
            httpx2.AsyncClient(transport=self.transport, trust_env=False) as client,
            client.stream(
                "GET",
                url.copy_with(host=address),
                headers={
                    "host": url.netloc.decode(),
                    "user-agent": "toolweave",
                    "accept": "text/*, */*;q=0.5",
                },
                extensions={"sni_hostname": url.raw_host.decode()},
                timeout=httpx2.Timeout(None, connect=self.max_seconds / 3),
            ) as response,
        ):
            if response.has_redirect_location:
                return response.headers["location"]
            if not response.is_success:
                raise ToolError(f"The server answered HTTP {response.status_code}.")
            kind = response.headers.get("content-type", "text/html").partition(";")[0].strip().lower()
            if not any(word in kind for word in _TEXT_TYPES) or "officedocument" in kind:
                raise ToolError(
                    "That is not a web page or text. Files such as PDFs and images cannot be read."
                )
            body = bytearray()
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > self.max_bytes:
                    raise ToolError(f"The page is larger than the limit of {self.max_bytes:,} bytes.")
            return Download(str(url), kind, response.charset_encoding and response.encoding, bytes(body))
