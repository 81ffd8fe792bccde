"""Limits on workspaces and nesting. The others are tested in `load`, or with what they limit."""

from harness import require_backend
from harness.rest import Api
from harness.sandboxes import write_file


def test_an_unconfined_sandbox_is_given_no_limit_that_it_could_lift(cli):
    ran = cli("exec", "--backend", "local", "--", "true", config="[sandbox]\npids = 32\nlocal.confine = false")
    assert ran.returncode == 1 and "could lift" in ran.stderr


def test_one_workspace_too_many_is_refused_until_another_is_destroyed(http):
    api = Api(http(config="pool.max_workspaces = 2"))
    for name in ("one", "two"):
        api[name]("PUT", json={"owner": name})
    status, message = api["three"].refusal("PUT", json={"owner": "three"})
    assert status == 413 and "max_workspaces" in message and api.workspaces() == ["one", "two"]
    api["one"]("PUT", "files/still", content=b"works")
    api["two"]("DELETE")
    api["three"]("PUT", json={"owner": "three"})


def test_the_limit_on_workspaces_is_exact_though_they_are_seldom_counted(http):
    first, second = (Api(http(config="pool.max_workspaces = 70")) for _ in range(2))
    turns = [first, *[second] * 70, first]
    statuses = [api[f"w{number}"].send("PUT", json={}).status_code for number, api in enumerate(turns)]
    assert statuses == [200] * 70 + [413] * 2


def test_deep_nesting_is_refused_in_a_call_and_in_a_file(raw, cli, machine):
    require_backend("bubblewrap")
    deep = "[" * 100_000 + "]" * 100_000
    client = raw()
    client.initialize()
    call = '{"name":"bash","arguments":{"command":' + deep + "}}"
    client.send('{"jsonrpc":"2.0","id":"deep","method":"tools/call","params":' + call + "}")
    assert b"recursion limit" in client.response_line("deep")
    assert "result" in client.request("ping")
    for name, text in [("deep.json", f'{{"mcpServers": {deep}}}'), ("deep.toml", f"mcp_servers = {deep}")]:
        refusal = cli("serve", "--mcp-config", write_file(machine.cwd / name, text))
        assert refusal.returncode == 2 and name in refusal.stderr
