"""The audit log."""

import json
import stat

from harness import require_backend, wait_until
from harness.rest import Api
from harness.sandboxes import python
from harness.web import Web


def lines(log):
    return [json.loads(line) for line in log.read_text().splitlines()]


def test_calls_wakes_and_network_decisions_are_recorded_in_order(http, machine):
    require_backend("bubblewrap")
    log = machine.root / "audit.jsonl"
    with Web(machine.cwd) as listed, Web(machine.cwd) as other:
        workspace = Api(http("--audit-log", log, "--allow-host", listed.address))["one"]
        fetch = python("import sys, urllib.request as r; r.urlopen(sys.argv[1])")
        workspace.sh(command := f"{fetch} {listed.url}; {fetch} {other.url} || true")
    workspace.ask("tools/call", name="read", arguments={"file_path": "absent"})
    workspace("POST", "close")
    recorded = lines(log)
    assert [(line["event"], line["subject"], line["outcome"]) for line in recorded] == [
        ("call", "bash", "begun"),
        ("wake", "bash", "ok"),
        ("network", listed.address, "allowed"),
        ("network", other.address, "refused"),
        ("call", "bash", "ok"),
        ("call", "read", "begun"),
        ("call", "read", "failed"),
        ("sleep", "close", "ok"),
    ]
    assert recorded[0]["arguments"] == {"command": command} and recorded[0]["id"] == recorded[4]["id"]
    assert {(line["format"], line["workspace"]) for line in recorded} == {(1, "one")}
    assert stat.S_IMODE(log.stat().st_mode) == 0o600


def test_secrets_are_masked_and_the_rest_is_kept(http, machine):
    log = machine.root / "audit.jsonl"
    server = http("--audit-log", log, config='sandbox.env = { API_KEY = "hidden-1", TZ = "Etc/UTC" }')
    workspace = Api(server)["one"]
    workspace("PUT", json={"secrets": {"A": "hidden-2"}, "env": {"DB_PASSWORD": "hidden-3"}})
    cases = {
        f"echo hidden-1 xhidden-2x hidden-3 {server.token} Etc/UTC": "echo *** x***x *** *** Etc/UTC",
        "GH_TOKEN=hidden-4 run --password hidden-5 file": "GH_TOKEN=*** run --password *** file",
        "curl -H 'Authorization: Bearer hidden-6' x": "curl -H 'Authorization: Bearer ***' x",
        "clone https://me:hidden-7@host/a?sig=hidden-8&b=c": "clone https://***@host/a?sig=***&b=c",
        """post '{"api_key": "hidden-9", "a": 1}'""": """post '{"api_key": "***", "a": 1}'""",
        "export SECRET='hidden-10 and hidden-11'; ls": "export SECRET='***'; ls",
        "build --build-arg=NPM_TOKEN=hidden-13 .": "build --build-arg=NPM_TOKEN=*** .",
        "get https://host?token=hidden-12": "get https://host?token=***",
        'line\n{"forged": 1}': 'line\n{"forged": 1}',
        "x" * 1995 + "hidden-2" + "é" * 50: "x" * 1995 + "***é… (2103 bytes)",
    }
    for given, shown in cases.items():
        workspace.ask("tools/call", name="skill", arguments={"query": given})
        assert lines(log)[-2]["arguments"] == {"query": shown}
    workspace.ask("tools/call", name="skill", arguments={"content": "hidden-a", "in": [{"accessToken": "hidden-b"}]})
    assert lines(log)[-2]["arguments"] == {"content": "(8 bytes)", "in": [{"accessToken": "***"}]}
    workspace.ask("tools/call", name="skill", arguments={"args": ["--api-key", "hidden-c", "file"]})
    assert lines(log)[-2]["arguments"] == {"args": ["--api-key", "***", "file"]}
    assert "hidden" not in log.read_text()


def test_a_call_is_on_record_before_a_kill_and_the_log_can_be_rotated(serve, backend, machine):
    log = machine.root / "audit.jsonl"
    box = serve("--backend", backend, "--audit-log", log)
    box.sh("true")
    log.rename(machine.root / "old.jsonl")
    box.start("bash", command="touch begun; sleep 60")
    wait_until(lambda: list(machine.workspace_dir.glob("*/begun")), "the command")
    box.kill()
    assert [(line["outcome"], line["arguments"]) for line in lines(log)] == [
        ("begun", {"command": "touch begun; sleep 60"})
    ]


def test_a_log_that_cannot_be_kept_or_trusted_is_refused(cli, machine):
    assert "cannot be written" in cli("serve", "--audit-log", "absent/log").stderr
    assert "the sandbox can write" in cli("serve", "--project", machine.cwd, "--audit-log", "log").stderr
    assert "the sandbox can write" in cli("serve", "--audit-log", machine.workspace_dir / "workdir/log").stderr
    assert not list(machine.cwd.iterdir())
