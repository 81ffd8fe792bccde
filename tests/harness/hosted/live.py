"""The vendors' real services, for those who name them in `NAPBOX_LIVE`. They cost money."""

import contextlib
import json
import os
import uuid
from typing import Any

import httpx2

from ..support import PATIENCE

LIVE = [name for name in os.environ.get("NAPBOX_LIVE", "").split(",") if name]


class Account:
    """What a site needs of a peer, asked of the vendor. It sees only sandboxes with this test's own label."""

    def __init__(self, vendor: str) -> None:
        self.vendor, self.mark, variables = vendor, uuid.uuid4().hex, os.environ
        if vendor == "e2b":
            domain, key = variables.get("E2B_DOMAIN", "e2b.app"), variables["E2B_API_KEY"]
            url, headers = variables.get("E2B_API_URL", f"https://api.{domain}"), {"x-api-key": key}
            own = {"domain": domain, "timeout": "30s"}
            own |= {"sandbox_url": variables["E2B_SANDBOX_URL"]} if "E2B_SANDBOX_URL" in variables else {}
        elif vendor == "daytona":
            key, own = variables["DAYTONA_API_KEY"], {"api": "v0", "timeout": "1m"}
            url = variables.get("DAYTONA_API_URL", "https://app.daytona.io/api")
            headers = {"authorization": f"Bearer {key}"}
        elif vendor == "daytona-v2":
            key, own = variables["DAYTONA_API_KEY"], {"api": "v2", "timeout": "30s"}
            url = variables.get("DAYTONA_V2_API_URL", "https://api.daytona.com")
            headers = {"authorization": f"Bearer {key}"}
        else:
            key, domain = variables["OPEN_SANDBOX_API_KEY"], variables["OPEN_SANDBOX_DOMAIN"]
            url = (domain if "://" in domain else f"http://{domain}") + "/v1"
            own, headers = {"timeout": "10m"}, {"open-sandbox-api-key": key}
        self.settings = own | {"api_url": url, "api_key": key, "sandbox_metadata": {"test": self.mark}}
        self._client = httpx2.Client(base_url=url, headers=headers, timeout=PATIENCE)

    def sandboxes(self) -> dict[str, bool]:
        if self.vendor == "e2b":
            found = self._own("/v2/sandboxes", "metadata", f"test={self.mark}")
            return {it["sandboxID"]: it["state"] == "running" for it in found}
        if self.vendor == "opensandbox":
            found = self._own("/sandboxes", "metadata", f"test={self.mark}")
            return {it["id"]: it["status"]["state"] == "Running" for it in found}
        # Daytona's lists lag.
        if self.vendor == "daytona-v2":
            listed = self._own("/sandboxes/search", "labels", json.dumps({"test": self.mark}))
            states = {it["id"]: self._client.get(f"/sandboxes/{it['id']}").json().get("status") for it in listed}
            return {id: state == "running" for id, state in states.items() if state and not state.startswith("delet")}
        listed = self._own("/sandbox", "labels", json.dumps({"test": self.mark}))
        states = {it["id"]: self._client.get(f"/sandbox/{it['id']}").json().get("state", "destroyed") for it in listed}
        return {id: state == "started" for id, state in states.items() if not state.startswith("destroy")}

    def remove(self, id: str) -> None:
        self._client.delete(f"/sandbox/{id}" if self.vendor == "daytona" else f"/sandboxes/{id}").raise_for_status()

    def close(self) -> None:
        with contextlib.closing(self._client):
            for id in self.sandboxes():
                self.remove(id)

    def _own(self, path: str, labels: str, wanted: str) -> list[Any]:
        answer = self._client.get(path, params={labels: wanted}).raise_for_status().json()
        listed = answer if isinstance(answer, list) else answer.get("items", answer.get("sandboxes"))
        return [found for found in listed if (found.get(labels) or {}).get("test") == self.mark]
