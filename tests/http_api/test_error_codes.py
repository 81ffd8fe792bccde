"""The `code` of a failure, wherever it arises."""

from harness.rest import Api


def test_each_failure_has_a_code_and_a_message(http):
    api = Api(http(config="workspace.max_upload_size = 9"))
    chat, agent = api["chat"], api["chat"].with_own_token()
    chat("PUT", "files/folder/a", content=b"")
    cannot_wake = Api(http(config="sandbox.setup = ['false']"))["broken"]
    for code, response in [
        ("invalid", chat.send("PUT", content=b"[")),
        ("unauthorized", Api(api.server, "wrong")["chat"].send("GET")),
        ("forbidden", agent.send("DELETE")),
        ("forbidden", chat.send("GET", headers={"Origin": "https://other.example"})),
        ("forbidden", api.client.get("/healthz", headers={"Host": "other.example"})),
        ("not_found", api["nobody"].send("GET")),
        ("not_found", chat.send("GET", "nothing")),
        ("method_not_allowed", chat.send("PATCH")),
        ("conflict", chat.send("PUT", "files/folder", content=b"")),
        ("too_large", chat.send("PUT", "files/a", content=bytes(10))),
        ("unsupported_media_type", chat.send("PUT", "files/a", content=b"a", headers={"Content-Encoding": "gzip"})),
        ("unavailable", cannot_wake.send("POST", "exec", json={"command": "true"})),
    ]:
        error = response.json()["error"]
        assert error.keys() == {"code", "message", *["errno"] * (code == "conflict")} and error["code"] == code


def test_an_mcp_client_still_gets_a_json_rpc_error(http):
    answer = Api(http()).client.post("/mcp", json={}, headers={"Origin": "https://other.example"}).json()
    assert (answer["jsonrpc"], answer["error"]["code"]) == ("2.0", -32600)
