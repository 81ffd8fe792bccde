"""The REST API, as an app uses it with the server's token."""

import json
import random
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone
from urllib.parse import quote

import pytest

from harness import PATIENCE, wait_until, write_skill
from harness.rest import Api, skill_archive
from harness.servers import mcp_config, scripted_server

FORM = {"Content-Type": "application/x-www-form-urlencoded"}


@pytest.fixture
def api(http, tmp_path):
    write_skill(tmp_path / "skills", "seeded")
    return Api(http("--skills", tmp_path / "skills", config=mcp_config(workspace={"max_upload_size": "8MiB"})))


def test_a_workspace_goes_through_its_life(api, machine):
    chat = api["chat"]
    assert "seeded" in chat("GET", "instructions")["instructions"]
    assert {"bash", "skill"} <= set(chat.names("tools"))
    assert chat("POST", "skills", content=skill_archive("added"))["skills"][0]["name"] == "added"
    assert chat("DELETE", "skills/seeded") == {"removed": True} and chat("DELETE", "skills/seeded")["removed"] is False
    assert [server["name"] for server in chat("PUT", "mcps/one", json=scripted_server())["mcps"]] == ["one"]
    chat("PUT", "files/kept.txt", content=b"kept")
    assert (chat.names("skills"), chat.names("mcps"), chat("GET")["wakes"]) == (["added"], ["one"], 0)

    assert chat("POST", "initialize")["state"] == "awake"
    assert "one__run" in chat.names("tools")
    assert chat.ask("tools/call", name="workspace_status")["structuredContent"] == chat("GET")
    assert chat("DELETE", "mcps/one") == {"removed": True} and "one__run" not in chat.names("tools")
    assert chat("POST", "close")["state"] == chat("POST", "close")["state"] == "asleep"

    chat("PUT", "mcps/two", json=scripted_server())
    chat("POST", "reset")
    assert (chat.names("skills"), chat.names("mcps"), chat.download("kept.txt")) == (["seeded"], [], b"kept")
    assert [chat("DELETE")["removed"] for _ in range(2)] == [True, False]
    assert chat.refusal("GET")[0] == 404 and not (machine.state_dir / "workspaces/chat").exists()


def test_looking_and_deleting_create_no_workspace(api, machine):
    for path in ("", "settings", "files", "files/a.txt", "export"):
        status, message = api["nobody"].refusal("GET", path)
        assert status == 404 and "`nobody`" in message
    for path in ("", "files/a.txt", "token", "skills/absent", "mcps/absent"):
        assert api["nobody"]("DELETE", path) == {"removed": False}
        assert path.endswith("absent") or api.workspaces() == []
    assert not (machine.state_dir / "workspaces/nobody").exists()


def test_workspaces_are_listed_by_page_and_by_filter(api):
    for number in range(5):
        labels = {"half": str(number // 3), "note": "a,b"}
        api[f"w{number}"]("PUT", json={"owner": f"user {number % 2}", "labels": labels})
    api["w3"]("POST", "initialize")
    assert api.workspaces(limit=2) == ["w0", "w1", "w2", "w3", "w4"]
    assert api.workspaces(owner="user 1", limit=1) == ["w1", "w3"]
    assert api.workspaces(label="note=a,b,half=0", owner="user 0") == ["w0", "w2"]
    assert api.workspaces(state="awake") == ["w3"]
    for wrong in ("limit=0", "limit=x", "state=up", "label=half", "cursor=..", "ownr=a"):
        refused = api.client.get(f"/v1/workspaces?{wrong}")
        assert refused.status_code == 400 and wrong.split("=")[0] in refused.json()["error"]["message"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_is_read_whatever_its_type_and_encoding(api, encoding):
    body = '{"owner": "Zoë",\r\n "env": {"A": "1"}, "secrets": {"KEY": "hush"}}\r\n'.encode(encoding)
    expected = {"owner": "Zoë", "labels": {}, "env": {"A": "1"}, "secret_names": ["KEY"]}
    assert api["a"]("PUT", content=body) == api["b"]("PUT", content=body, headers=FORM) == expected
    assert api["a"]("PUT") == api["a"]("GET", "settings/") == expected


def test_a_wrong_request_is_told_what_is_wrong(api):
    (chat := api["chat"])("PUT")
    for method, path, options, status, named in [
        ("PUT", "", {"content": "{"}, 400, "not JSON"),
        ("PUT", "", {"content": "{} {}"}, 400, "not JSON"),
        ("PUT", "", {"content": "[]"}, 400, "object"),
        ("PUT", "", {"content": b'{"owner": "\xff"}'}, 400, "UTF-8"),
        ("PUT", "", {"json": {"secrets": "hush"}}, 400, "`secrets`"),
        ("PUT", "", {"json": {"secret": {}}}, 400, "`secrets`"),
        ("PUT", "", {"content": b" " * (20 << 20)}, 413, "1 MiB"),
        ("PUT", "", {"content": iter([b" " * (1 << 20)] * 20)}, 413, "1 MiB"),
        ("PUT", "mcps/a", {"content": '{"a":' * 10_000}, 400, "JSON"),
        ("PUT", "mcps/a", {"json": {}}, 400, "command"),
        ("POST", "sessions/s/context", {"json": {"message": []}}, 400, "`messages`"),
        ("POST", "skills", {"content": b"no archive"}, 400, "archive"),
        ("POST", "skills", {"files": {"file": skill_archive("a")}}, 415, "--data-binary"),
        ("POST", "import", {"content": b"no archive"}, 400, "import"),
        ("PUT", "files/a", {"content": b"x", "headers": {"Content-Encoding": "gzip"}}, 415, "Content-Encoding"),
        ("PUT", "files/a", {"content": bytes(30 << 20)}, 413, "max_upload_size"),
        ("PUT", "files/a", {"content": iter([bytes(1 << 20)] * 30)}, 413, "max_upload_size"),
        ("PUT", "files/..%2Fa", {"content": b"x"}, 400, "outside"),
        ("GET", "files/%FF", {}, 400, "UTF-8"),
        ("GET", "files/a", {}, 404, "a"),
        ("GET", "files?since=soon", {}, 400, "since"),
        ("PATCH", "", {}, 405, "PATCH"),
        ("GET", "nothing", {}, 404, "openapi.json"),
    ]:
        refusal = chat.refusal(method, path, **options)
        assert refusal[0] == status and named in refusal[1] and "hush" not in refusal[1], (method, path, refusal)
    assert chat("GET", "files")["entries"] == []
    assert api["a%0D%0Ab"].refusal("PUT")[0] == api["-a"].mcp.send(body={}).status == 400


def test_a_body_that_stalls_or_breaks_off_changes_nothing(http):
    api = Api(server := http(config="http.read_timeout = '1s'"))
    api["chat"]("PUT", "files/a", content=b"whole")
    longer = {"Content-Length": "100"}
    assert server.send("PUT", b"{", longer, "/v1/workspaces/chat").status == 408
    server.send("PUT", b"part", longer, "/v1/workspaces/chat/files/a").close()
    assert server.send("PUT", b"part", longer, "/v1/workspaces/chat/files/a").status == 400
    assert Api(server)["chat"].download("a") == b"whole"


def test_files_pass_both_ways_and_new_ones_are_found(api):
    chat, content = api["chat"], random.Random(1).randbytes(3 << 20)
    uploaded = chat("PUT", "files/in/data.bin", content=iter([content[:5], content[5:]]))
    assert chat.download("in/data.bin") == chat.download(uploaded["sandbox_path"]) == content
    assert [entry["path"] for entry in chat("GET", "files/in/")["entries"]] == ["in/data.bin"]
    assert chat.send("HEAD", "files/in/data.bin").headers["Content-Length"] == str(len(content))

    def nothing_is_newer():
        as_of = chat("GET", "files/")["as_of"]
        return not chat("GET", f"files?since={as_of}")["entries"] and as_of

    began = datetime.fromisoformat(as_of := wait_until(nothing_is_newer))
    chat.sh("mkdir out && cp in/data.bin out/a.png && touch out/b.png")
    elsewhere = began.astimezone(timezone(timedelta(hours=2))).isoformat()
    for since in (as_of, elsewhere, quote(elsewhere), began.timestamp(), began.timestamp() * 1000):
        assert [entry["path"] for entry in chat("GET", f"files?since={since}")["entries"]] == ["out/a.png", "out/b.png"]
    cursor = chat("GET", "files/out?limit=1")["next_cursor"]
    assert [entry["path"] for entry in chat("GET", "files/out", params={"cursor": cursor})["entries"]] == ["out/b.png"]
    assert [chat("DELETE", "files/out")["removed"] for _ in range(2)] == [True, False]


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("chart.PNG", "image/png"),
        ("chart.svg", "image/svg+xml"),
        ("page.html", "text/html; charset=utf-8"),
        ('é";\r\nSet-Cookie: a=b', "application/octet-stream"),
    ],
)
def test_a_download_shows_and_never_runs(api, name, kind):
    path = f"files/{quote(name)}"
    api["chat"]("PUT", path, content=b"<script>alert(1)</script>")
    headers = api["chat"].send("GET", path).raise_for_status().headers
    assert (headers["Content-Type"], headers["X-Content-Type-Options"]) == (kind, "nosniff")
    assert headers["Content-Security-Policy"].startswith("sandbox; default-src 'none'")
    _, plain, exact = headers["Content-Disposition"].split("; ")
    assert plain.count('"') == 2 and exact == f"filename*=UTF-8''{quote(name)}" and "Set-Cookie" not in headers


def test_sixteen_concurrent_offloads_give_sixteen_lines(api):
    chat = api["chat"]
    messages = [{"number": number, "text": "x" * 100_000} for number in range(16)]
    with ThreadPoolExecutor(16) as pool:
        offloads = pool.map(lambda one: chat("POST", "sessions/s/context", json={"messages": [one]}), messages)
        [path] = {offload["path"] for offload in offloads}
    assert sorted(map(json.loads, chat.download(path).splitlines()), key=lambda line: line["number"]) == messages
    result = chat("POST", "sessions/s/tool-results", json={"id": "call 1", "content": "the result"})["path"]
    assert "the result" in chat.mcp.connect().call("read", file_path=result).text and chat("GET")["wakes"] == 0
    assert chat.sh(f"wc -l < {path}") == "16\n"


def test_an_export_comes_back_in_another_workspace(api):
    first, second, content = api["first"], api["second"], random.Random(2).randbytes(2 << 20)
    first("PUT", json={"secrets": {"KEY": "hush"}})
    first("PUT", "files/data.bin", content=content)
    first("POST", "skills", content=skill_archive("added"))
    with api.client.stream("GET", "/v1/workspaces/first/export") as export:
        assert export.headers["Content-Disposition"].startswith('attachment; filename="first.tar')
        assert second("POST", "import", content=export.iter_bytes())["state"] == "asleep"
    assert (second.download("data.bin"), second.names("skills")) == (content, ["added", "seeded"])
    assert second("GET", "settings")["secret_names"] == []


def test_health_is_open_and_metrics_count(api):
    for path, status in [("/healthz", 200), ("/openapi.json", 200), ("/metrics", 401), ("/v1/workspaces", 401)]:
        assert api.server.send("GET", headers={"Authorization": None}, path=path).status == status
    assert api.server.send("GET", headers={"Host": "other.example"}, path="/healthz").status == 403
    api["talks"].ask("tools/list")
    api["works"].sh("true")
    metrics = api.metrics()
    assert metrics['napbox_wakes_total{reason="bash"}'] == metrics["napbox_wake_duration_seconds_count"] == 1
    assert (metrics["napbox_workspaces"], metrics["napbox_workspaces_never_woken"]) == (2, 1)


def test_each_request_has_a_line_in_the_log_and_no_secret(http):
    api = Api(server := http(env={"NAPBOX_LOG": "trace"}))
    api["chat"]("PUT", json={"secrets": {"KEY": "hush"}, "env": {"A": "hush"}})
    agent = api["chat"].with_own_token()
    agent.refusal("GET", "files/hush?since=hush")
    api.client.get("/hush")
    agent.ask("tools/list")
    lines = [line.partition(" request ")[2].partition(" ms=")[0] for line in server.stderr.splitlines()]
    assert [line for line in lines if line] == [
        'method="PUT" route="/v1/workspaces/{id}" workspace="chat" status=200',
        'method="POST" route="/v1/workspaces/{id}/token" workspace="chat" status=200',
        'method="GET" route="/v1/workspaces/{id}/files/{*path}" workspace="chat" status=400',
        'method="GET" status=404',
        'method="POST" route="/workspaces/{id}/mcp" workspace="chat" status=200',
    ]
    assert not any(secret in server.stderr for secret in ("hush", api.token, agent.api.token))


def test_stopping_answers_what_it_can_and_ends_every_sandbox(api, machine):
    short, endless = (machine.state_dir / "workspaces" / name / "workdir" for name in ("short", "endless"))
    waits = "touch began; until test -e go; do sleep 0.02; done; echo finished"
    calls = [api[name].mcp.raw().start_call("bash", command=waits) for name in ("short", "endless")]
    wait_until(lambda: (short / "began").exists() and (endless / "began").exists(), "both commands")
    processes = api.server.connect().descendants()
    (short / "go").touch()
    api.server.process.send_signal(signal.SIGTERM)
    finished, cut_short = (call.last()["result"] for call in calls)
    assert finished["structuredContent"]["stdout"] == "finished\n" and cut_short["isError"]
    assert api.server.process.wait(PATIENCE) == 0
    assert processes and not any(process.alive for process in processes)
