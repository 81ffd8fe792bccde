"""What a request asks for is applied or refused, and never dropped."""

import json
import re

import pytest

from harness import CHECKOUT
from harness.companion import COMPANION, Agent, Operator
from harness.rest import Api, failed

VALID = {
    "offload_context": {"messages": []},
    "offload_tool_result": {"id": "a", "content": "b"},
    "add_mcp": {"command": "true"},
}


@pytest.fixture
def api(http):
    api = Api(http(config=COMPANION))
    api["test"]("PUT", "files/test", content=b"kept")
    return api


def assert_refused(response, named="lifetime"):
    status, message = failed(response)
    assert status == 400 and named in message, (response.request, message)


def test_every_route_refuses_an_unknown_field_and_does_nothing(api):
    for path, operations in json.loads((CHECKOUT / "docs/openapi.json").read_text())["paths"].items():
        for method, operation in operations.items():
            url, body = re.sub(r"{\w+}", "test", path), VALID.get(operation["operationId"], {})
            if "application/octet-stream" not in operation.get("requestBody", {}).get("content", {}):
                assert_refused(api.client.request(method, url, json=body | {"lifetime": 1}))
            if operation["operationId"] == "destroy_by_owner":
                assert_refused(api.client.request(method, f"{url}?owner=ada&lifetime=1"))
            elif method != "get":
                assert_refused(api.client.request(method, f"{url}?lifetime=1", json=body), "takes no query")
    assert api["test"].download("test") == b"kept" and api["test"]("GET")["wakes"] == 0
    assert api["test"]("DELETE", "token") == {"removed": False} and api["test"].names("mcps") == []


def test_a_route_without_a_body_takes_an_empty_one_and_no_other(api):
    for content in (b"", b"{}", b" {\n} ", iter([b"{", b"}"])):
        assert api["test"]("POST", "token", content=content)["token"]
    for content in (b"lifetime=1", b'[{"lifetime": 1}]', iter([b'{"lifetime"', b": null}"])):
        assert api["test"].refusal("POST", "token", content=content)[0] == 400


def test_a_servers_entry_is_checked_at_every_level(api):
    remote = {"url": "http://127.0.0.1:1/mcp"}
    for entry in (remote | {"oauth": {"lifetime": 1}}, {"mcp_config": {"command": "true", "lifetime": 1}}):
        assert_refused(api["test"].send("PUT", "mcps/a", json=entry))
    assert_refused(api["test"].with_own_token().send("PUT", "mcps/a", json={"command": "true", "lifetime": 1}))
    api["test"]("PUT", "mcps/a", json={"command": "true", "env": {"lifetime": "1"}})


def test_the_dashboards_and_the_screens_routes(api):
    operator = Operator(api.server)
    for body in [{"action": action} for action in ("wake", "sleep", "reset")] + [{"action": "unwatch", "id": 1}]:
        assert_refused(api.client.post(operator.path, json=body | {"lifetime": 1}))
    assert_refused(api.client.request("GET", operator.path, json={"lifetime": 1}))
    key = Agent(api["test"].mcp.connect()).screen("show", html="<p>a</p>")["url"].partition("#")[2]
    click = {"screen_id": 1, "choice": "a", "text": "", "selected": True, "selection": []}
    for path, body in [
        ("current", {"version": 0, "lifetime": 1}),
        ("clicks", {"click": click, "lifetime": 1}),
        ("clicks", {"click": click | {"lifetime": 1}}),
    ]:
        assert_refused(api.client.post(f"/screens/test/{path}", json={"key": key} | body))
    assert operator.tab("screen")["clicks"] == []
