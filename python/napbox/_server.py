"""Requests to one napbox, running or this process's own."""

import json
import secrets
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from ._http import Content, Exchange
from ._io import Address, Connection, Io
from ._process import OwnNapbox, Word
from .errors import Invalid, Unreachable, _from_answer


def segment(text: str) -> str:
    """Any text as one part of a URL's path. Nothing in it can lead to another route."""
    if not text:
        raise Invalid("an id, a name or a path may not be empty")
    return text.replace(".", "%2E") if text in (".", "..") else quote(text, safe="")


def given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


@dataclass(repr=False)
class Server:
    io: Io
    given_url: str | None
    token: str | None
    own: OwnNapbox | None

    @classmethod
    def choose(
        cls,
        io: Io,
        url: str | None,
        token: str | None,
        flags: Sequence[Word],
        env: Mapping[str, str] | None,
        program: Word | None,
    ) -> "Server":
        if isinstance(flags, str):
            raise TypeError('`flags` is a list of words, as in ["--network", "open"]')
        token = (token or "").strip() or None
        if token and not (token.isascii() and token.isprintable()):
            raise Invalid("the token has a character that no HTTP header can carry; use printable ASCII")
        if url is None:
            token = token or secrets.token_urlsafe()
            return cls(io, None, token, OwnNapbox(program, flags, {**(env or {}), "NAPBOX_TOKEN": token}))
        if flags or env or program:
            raise Invalid("`flags`, `env` and `program` cannot change the napbox at `url`; set them where it starts")
        _address(url)
        return cls(io, url.strip().rstrip("/").removesuffix("/mcp"), token, None)

    @property
    def url(self) -> str:
        if url := self.own.url if self.own else self.given_url:
            return url
        raise Unreachable("this client's napbox has no address yet; `start` it, or use the client in a `with`")

    @asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        query: Mapping[str, Any] | None = None,
        content: Content = b"",
        headers: Mapping[str, str] | None = None,
    ) -> AsyncIterator[Exchange]:
        """A success whose body is still to be read. Leaving the block hangs up."""
        headers = dict(headers or {})
        if body is not None:
            content, headers["Content-Type"] = json.dumps(body, allow_nan=False), "application/json"
        if self.token:
            headers["Authorization"] = f"Bearer {self.token}"
        with closing(await self._connect()) as connection:
            url = urlsplit(self.url)
            target = quote(url.path + path, safe="/%") + (f"?{urlencode(query, doseq=True)}" if query else "")
            exchange = Exchange(connection, self.url)
            await exchange.send(self.io, f"{method} {target}", {"Host": url.netloc, **headers}, content)
            await exchange.read_head()
            if exchange.status >= 300:
                try:
                    failure: Exception = _from_answer((await exchange.json())["error"], exchange.status)
                except (LookupError, TypeError):
                    failure = exchange.foreign()
                raise failure
            yield exchange

    async def ask(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        query: Mapping[str, Any] | None = None,
        content: Content = b"",
    ) -> Any:
        async with self.open(method, path, body, query=query, content=content) as exchange:
            return await exchange.json()

    async def ask_all(self, path: str, key: str, query: Mapping[str, Any]) -> list[Any]:
        """What every page lists under `key`."""
        page = await self.ask("GET", path, query=query)
        found: list[Any] = page[key]
        while page["next_cursor"]:
            page = await self.ask("GET", path, query={**query, "cursor": page["next_cursor"]})
            found += page[key]
        return found

    async def _connect(self) -> Connection:
        if self.own and self.own.pid:
            try:
                return await self.io.connect(_address(self.url))
            except OSError:
                await self.io.run(self.own.wait_for_end)
        if self.own:
            await self.io.run(self.own.start)
        try:
            return await self.io.connect(_address(self.url))
        except OSError as error:
            raise Unreachable(f"cannot reach napbox at {self.url}: {str(error) or 'no answer'}") from error


def _address(url: str) -> Address:
    parts = urlsplit(url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc or parts.query:
        raise Invalid("`url` must be like http://127.0.0.1:8080, with no user and no query")
    is_tls = parts.scheme == "https"
    return Address(parts.hostname, parts.port or (443 if is_tls else 80), is_tls)
