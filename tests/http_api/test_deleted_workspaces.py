"""`create_on_use = false`, and destroying all of an owner's workspaces."""

import re
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from harness.rest import Api, failed, succeeded
from harness.support import PATIENCE


@pytest.fixture
def api(http):
    return Api(http(config="http.create_on_use = false"))


def test_no_route_but_put_makes_a_workspace(api, machine):
    for path, methods in api.client.get("/openapi.json").json()["paths"].items():
        for method, operation in methods.items():
            if "{id}" in path and operation["operationId"] != "configure":
                response = api.client.request(method, re.sub(r"{\w+}", "late", path))
                if method == "delete":
                    assert succeeded(response) == {"removed": False}, path
                else:
                    assert failed(response)[0] == 404 and "create_on_use" in response.text, path
    for server in (api["late"].mcp, api.server):
        status, message = server.send(body={}).refusal()
        assert status == 404 and "PUT /v1/workspaces/" in message
    assert api.workspaces() == [] and not list(machine.state_dir.glob("workspaces/*"))
    api["late"]("PUT")
    assert api["late"].sh("echo made") == "made\n"
    assert api["late"]("POST", "fork", json={"id": "forked"})["id"] == "forked"


@pytest.mark.parametrize("path", ["files/a", "import"])
def test_a_request_that_a_delete_overtakes_does_not_bring_it_back(api, path):
    chat, is_admitted, is_deleted = api["chat"], Event(), Event()
    chat("PUT", json={"owner": "ada"})
    archive = chat.send("GET", "export").content

    def body():
        yield archive[:10]
        is_admitted.set()
        assert is_deleted.wait(PATIENCE)
        yield archive[10:]

    with ThreadPoolExecutor() as pool:
        late = pool.submit(chat.refusal, "POST" if path == "import" else "PUT", path, content=body())
        assert is_admitted.wait(PATIENCE) and chat("GET") and chat("DELETE")["removed"]
        is_deleted.set()
        assert late.result()[0] == 404
    assert api.workspaces() == []


def test_a_session_at_another_process_does_not_bring_it_back(api, http):
    api["chat"]("PUT")
    session = api["chat"].open_session()
    Api(http())["chat"]("DELETE")
    call = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": "bash", "arguments": {"command": "ls"}},
    }
    assert api["chat"].mcp.send("POST", call, session).status == 404 and api.workspaces() == []


def test_all_of_an_owners_workspaces_go_in_one_request(api):
    hers = [f"ada-{number:03}" for number in range(103)]
    for name, owner in [*((name, "ada") for name in hers), ("bob", "ada2"), ("nobodys", None)]:
        api[name]("PUT", json={"owner": owner})
    agent = api[hers[0]].with_own_token()
    agent.sh("touch awake")
    stream = api[hers[0]].mcp.raw().send("GET")
    assert stream.status == 200
    for query in ("", "?owner=", "?owner=ada&state=awake"):
        assert failed(api.client.delete(f"/v1/workspaces{query}"))[0] == 400
    assert succeeded(api.client.delete("/v1/workspaces?owner=ada")) == {"removed": True, "workspaces": hers}
    assert succeeded(api.client.delete("/v1/workspaces?owner=ada")) == {"removed": False, "workspaces": []}
    assert api.workspaces() == ["bob", "nobodys"] and agent.refusal("GET")[0] == 401
    assert not any("id" in event for event in stream.events())


def test_one_that_cannot_go_is_named_and_does_not_stop_the_others(api, http):
    for name in "abc":
        api[name]("PUT", json={"owner": "ada"})
    Api(http())["b"]("POST", "initialize")
    status, message = failed(api.client.delete("/v1/workspaces?owner=ada"))
    assert status == 409 and "`b`" in message and api.workspaces() == ["b"]
