"""An OAuth authorization server that checks what the specifications let it check, and a `Site` that it protects."""

import base64
import hashlib
import secrets
import threading
import time
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from .remote import Site, Visit


@dataclass
class Token:
    client: str
    scopes: list[str]
    expires: float


class Authority(Site):
    """Its user consents at once. A refresh token is good for one use, and a second use revokes everything."""

    def __init__(self) -> None:
        super().__init__(self._route)
        self.protected = Site(self._guard)
        self.lifetime = 3600
        # Whom the protected site names, and what is changed in the metadata. `None` leaves a field out.
        self.named = [self.origin]
        self.changes: dict[str, Any] = {}
        self.gives_secrets = True
        self.registers = self.consents = self.is_up = True
        # The scope that the tool `odd` takes.
        self.scope_for_odd = "read"
        self.clients: dict[str, dict[str, Any]] = {}
        self.access_tokens: dict[str, Token] = {}
        self.refresh_tokens: dict[str, Token] = {}
        self.issued: list[str] = []
        self.refreshes = self.rejections = 0
        self._codes: dict[str, dict[str, str]] = {}
        self._lock = threading.Lock()

    def _guard(self, visit: Visit) -> None:
        site, described_at = self.protected, "/described-elsewhere"
        token = self.access_tokens.get((visit.headers["Authorization"] or "").removeprefix("Bearer "))
        if visit.path == described_at:
            visit.send(200, {"resource": site.url, "authorization_servers": self.named})
        elif not token or token.expires < time.time():
            self.rejections += 1
            challenge = f'Bearer resource_metadata="{site.origin}{described_at}", scope="read"'
            visit.send(401, {"error": "invalid_token"}, {"WWW-Authenticate": challenge})
        elif visit.tool == "odd" and self.scope_for_odd not in token.scopes:
            challenge = f'Bearer error="insufficient_scope", scope="{self.scope_for_odd}"'
            visit.send(403, headers={"WWW-Authenticate": challenge})

    def _route(self, visit: Visit) -> None:
        url = urlsplit(visit.path)
        handlers = {
            "/.well-known/oauth-authorization-server": self._describe,
            "/register": self._register,
            "/authorize": self._authorize,
            "/token": self._token,
        }
        if not self.is_up or url.path not in handlers:
            return visit.send(404 if self.is_up else 503)
        with self._lock:
            handlers[url.path](visit, dict(parse_qsl(url.query or visit.body.decode())))

    def _describe(self, visit: Visit, _: dict[str, str]) -> None:
        metadata = {
            "issuer": self.origin,
            "authorization_endpoint": f"{self.origin}/authorize",
            "token_endpoint": f"{self.origin}/token",
            "response_types_supported": ["code"],
            "code_challenge_methods_supported": ["S256"],
            "authorization_response_iss_parameter_supported": True,
        }
        metadata = {name: value for name, value in (metadata | self.changes).items() if value is not None}
        visit.send(200, metadata | ({"registration_endpoint": f"{self.origin}/register"} if self.registers else {}))

    def _register(self, visit: Visit, _: dict[str, str]) -> None:
        client = visit.message | {"client_id": secrets.token_hex(8)}
        client |= {"client_secret": self._issue()} if self.gives_secrets else {}
        self.clients[client["client_id"]] = client
        visit.send(201, client)

    def _authorize(self, visit: Visit, asked: dict[str, str]) -> None:
        expected = {"response_type": "code", "code_challenge_method": "S256", "resource": self.protected.url}
        registered = self.clients.get(asked["client_id"], {}).get("redirect_uris", [])
        if not expected.items() <= asked.items() or asked["redirect_uri"] not in registered:
            return visit.send(400, {"error": "invalid_request"})
        self._codes[code := self._issue()] = asked
        answer = {"code": code} if self.consents else {"error": "access_denied"}
        query = urlencode(answer | {"state": asked["state"], "iss": self.origin})
        visit.send(302, headers={"Location": f"{asked['redirect_uri']}?{query}"})

    def _token(self, visit: Visit, form: dict[str, str]) -> None:
        basic = base64.b64decode((visit.headers["Authorization"] or "").removeprefix("Basic ")).decode()
        client, _, secret = basic.partition(":")
        client = client or form.get("client_id", "")
        if client not in self.clients or self.clients[client].get("client_secret", "") != secret:
            return visit.send(401, {"error": "invalid_client"})
        if form.get("resource") != self.protected.url:
            return visit.send(400, {"error": "invalid_target"})
        scopes = self._redeem_code(client, form) if "code" in form else self._redeem_refresh_token(client, form)
        if scopes is None:
            return visit.send(400, {"error": "invalid_grant"})
        access, refresh = self._issue(), self._issue()
        self.access_tokens[access] = self.refresh_tokens[refresh] = Token(client, scopes, time.time() + self.lifetime)
        tokens = {"access_token": access, "refresh_token": refresh}
        visit.send(200, tokens | {"token_type": "Bearer", "expires_in": self.lifetime})

    def _redeem_code(self, client: str, form: dict[str, str]) -> list[str] | None:
        asked = self._codes.pop(form["code"], {})
        digest = hashlib.sha256(form["code_verifier"].encode()).digest()
        challenge = base64.urlsafe_b64encode(digest).decode().rstrip("=")
        expected = {"client_id": client, "redirect_uri": form["redirect_uri"], "code_challenge": challenge}
        return asked["scope"].split() if expected.items() <= asked.items() else None

    def _redeem_refresh_token(self, client: str, form: dict[str, str]) -> list[str] | None:
        self.refreshes += 1
        token = self.refresh_tokens.pop(form["refresh_token"], None)
        if token and token.client == client:
            return token.scopes
        self.access_tokens.clear()
        self.refresh_tokens.clear()
        return None

    def _issue(self) -> str:
        self.issued.append(secrets.token_hex(16))
        return self.issued[-1]
