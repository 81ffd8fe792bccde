"""Links to files and ports, for plain clients. What a browser does with them is in test_links_in_a_browser.py."""

import json
import signal
import socket
from contextlib import ExitStack
from urllib.parse import urljoin, urlsplit

import httpx2
import pytest

from harness.links import client, fetch, link, open_websocket, say, start_dev_server
from harness.rest import Api, failed
from harness.support import wait_until

NAVIGATION = {"User-Agent": "Mozilla/5.0", "Upgrade-Insecure-Requests": "1"}


@pytest.fixture
def chat(http):
    chat = Api(http())["chat"]
    chat("PUT", "files/note.txt", content=b"shown")
    return chat


@pytest.fixture
def kept_port():
    """A port that the kernel gives to no other program, and at which napbox can still listen."""
    with socket.socket() as keeper:
        keeper.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        keeper.bind(("127.0.0.1", 0))
        yield keeper.getsockname()[1]


def secret_of(url):
    return urlsplit(url).path.split("/")[1]


def test_a_link_shows_one_file_as_it_is_now_and_wakes_nothing(chat):
    chat("PUT", "files/out/a%20%23b.svg", content=b"<svg/>")
    url = link(chat, file="out/a #b.svg")
    assert url.endswith("/a%20%23b.svg") and urlsplit(url).netloc != urlsplit(chat.api.server.origin).netloc
    answer = fetch(url)
    assert (answer.content, answer.headers["Content-Type"]) == (b"<svg/>", "image/svg+xml")
    assert answer.headers["Content-Security-Policy"].startswith("sandbox")
    assert answer.headers["Referrer-Policy"] == "no-referrer" and "Set-Cookie" not in answer.headers
    assert fetch(url, "HEAD").headers["Content-Length"] == "6" and failed(fetch(url, "PUT"))[0] == 405
    assert fetch(urljoin(url, "..%2Fnote.txt")).content == b"<svg/>"
    for path in ("/", "/healthz", "/v1/workspaces", f"/{secret_of(url)}0/"):
        assert failed(fetch(urljoin(url, path), headers=chat.api.server.headers))[0] == 403
    assert Api(chat.api.server, secret_of(url))["chat"].refusal("GET")[0] == 401
    chat("PUT", "files/out/a%20%23b.svg", content=b"new")
    assert fetch(url).content == b"new"
    chat("DELETE", "files/out")
    assert failed(fetch(url))[0] == 404 and chat("GET")["wakes"] == 0


def test_a_link_that_cannot_work_is_refused(chat):
    chat("PUT", "files/folder/1", content=b"")
    wrong = [{}, {"file": "note.txt", "port": 80}, {"port": 0}, {"port": 65536}, {"file": "folder"}, {"file": "../x"}]
    for fields in wrong + [{"port": 80, "expires_in": value} for value in (0, -1, "1h", 2**63)]:
        assert chat.refusal("POST", "links", json=fields)[0] == 400, fields
    assert chat.refusal("POST", "links", json={"file": "missing"})[0] == 404
    assert chat.api["unmade"].refusal("POST", "links", json={"file": "a"})[0] == 404
    assert chat.api["unmade"]("DELETE", "links") == {"removed": False} and chat.api.workspaces() == ["chat"]


def test_a_link_ends_by_expiry_by_revocation_and_with_its_workspace(chat, http):
    brief = link(chat, file="note.txt", expires_in=1)
    wait_until(lambda: fetch(brief).status_code == 403, "the link to expire")
    first, second = (chat("POST", "links", json={"file": "note.txt"}) for _ in range(2))
    elsewhere = Api(http())
    elsewhere["other"]("PUT")
    assert elsewhere["other"]("DELETE", f"links/{first['link_id']}") == {"removed": False}
    assert fetch(first["url"]).is_success and elsewhere["chat"]("DELETE", f"links/{first['link_id']}")["removed"]
    assert [fetch(made["url"]).status_code for made in (first, second)] == [403, 200]
    assert chat("DELETE", "links")["removed"] and fetch(second["url"]).status_code == 403

    last = link(chat, file="note.txt")
    assert fetch(last).is_success and chat("DELETE")["removed"]
    assert fetch(last).status_code == 403 and chat.api.workspaces() == ["other"]
    chat("PUT", "files/note.txt", content=b"another user's")
    assert fetch(last).status_code == 403


def test_a_tokens_link_reaches_and_lasts_no_further_than_the_token(chat):
    token = chat("POST", "token", json={"scope": "read", "expires_in": 86400})
    reader, agent = Api(chat.api.server, token["token"])["chat"], chat.with_own_token()
    made = reader("POST", "links", json={"file": "note.txt", "expires_in": 10 * 86400})
    assert made["expires_at"] == token["expires_at"] and fetch(made["url"]).content == b"shown"
    for fields in ({"port": 3000}, {"file": "/etc/passwd"}):
        assert reader.refusal("POST", "links", json=fields)[0] == 403
    assert agent.api["other"].refusal("POST", "links", json={"port": 3000})[0] == 403
    outside, operators = link(agent, file="/etc/passwd"), link(chat, file="note.txt")
    assert chat("GET")["wakes"] == 0 and fetch(outside).text == chat.sh("cat /etc/passwd")

    chat.sh("echo hidden > /tmp/hidden; mv note.txt was; ln -s /tmp/hidden note.txt")
    assert fetch(made["url"]).status_code == 400
    chat.sh("mv was note.txt")
    chat("DELETE", f"token/{token['token_id']}")
    assert [fetch(url).status_code for url in (made["url"], outside, operators)] == [403, 200, 200]


def test_links_outlast_a_kill_and_their_secrets_are_kept_nowhere(http, machine):
    options = {"config": f"audit_log = '{machine.root}/audit.jsonl'", "env": {"NAPBOX_LOG": "debug"}}
    chat = Api(first := http(**options))["chat"]
    chat("PUT", "files/note.txt", content=b"shown")
    made = chat("POST", "links", json={"file": "note.txt"})
    with socket.socket() as keeper:
        first.stop(signal.SIGKILL)
        # Keeps the kernel from giving the port to another test.
        keeper.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        keeper.bind(("127.0.0.1", urlsplit(made["url"]).port))
        second = http(**options)
    assert fetch(made["url"]).content == b"shown"
    audit = (machine.root / "audit.jsonl").read_text()
    stored = b"".join(file.read_bytes() for file in machine.state_dir.glob("napbox.db*")).decode("latin-1")
    assert made["link_id"] in audit and secret_of(made["url"]) not in first.stderr + second.stderr + audit + stored


def test_a_port_gets_requests_as_its_own_and_none_of_the_clients_secrets(chat):
    port = start_dev_server(chat)
    url, other = link(chat, port=port), link(chat, file="note.txt")
    sent = chat.api.server.headers | {"Cookie": "app=1", "Referer": other, "X-Original-Uri": url, "X-Own": "kept"}
    answer = fetch(
        f"{url}a/b%20c?Set-Cookie=a=1&NEL=x&X-Accel-Redirect=/x", "POST", headers=sent, content="x" * 500_000
    )
    seen = answer.json()
    assert (seen["method"], seen["path"].partition("?")[0], len(seen["body"])) == ("POST", "/a/b%20c", 500_000)
    assert (seen["headers"]["host"], seen["headers"]["x-own"]) == (f"localhost:{port}", "kept")
    assert not {"authorization", "cookie", "referer", "x-original-uri"} & set(seen["headers"])
    assert list(answer.cookies) == ["napbox-link"] and not {"nel", "x-accel-redirect"} & set(answer.headers)
    assert answer.headers["Content-Security-Policy"].startswith("sandbox")
    assert fetch(f"{url}x", headers={"Authorization": "Bearer own"}).json()["headers"]["authorization"] == "Bearer own"
    for location in ("/there", f"http://localhost:{port}/there"):
        assert fetch(f"{url}x?Location={location}", follow_redirects=True).json()["path"] == "/there"

    with client() as with_a_jar:
        assert with_a_jar.get(urljoin(url, "/assets/app.js")).status_code == 403
        assert "/assets/app.js" in with_a_jar.get(url).text
        assert "WebSocket" in with_a_jar.get(urljoin(url, "/assets/app.js")).text
    assert "Set-Cookie" not in fetch(url, headers={"User-Agent": "Mozilla/5.0"}).headers
    assert "no HTTP answer" in failed(fetch(f"{url}babble"))[1]
    chat("POST", "close")
    status, message = failed(fetch(url))
    assert status == 503 and "asleep" in message and chat("GET")["wakes"] == 1
    chat.sh("true")
    assert f"port {port} does not answer" in failed(fetch(url))[1]


def test_connections_are_bounded_and_end_with_their_link(chat):
    port = start_dev_server(chat)
    url = link(chat, port=port)
    chat.api["other"]("PUT", "files/a", content=b"unharmed")
    with ExitStack() as stack:
        endless = stack.enter_context(stack.enter_context(client()).stream("GET", f"{url}endless"))
        opened = [open_websocket(f"{url}socket") for _ in range(64)]
        sockets = [stack.enter_context(connection) for _, connection in opened]
        assert [status for status, _ in opened] == [101] * 63 + [503] and "64 connections" in failed(fetch(url))[1]
        assert chat.sh("echo free") == "free\n" and fetch(link(chat.api["other"], file="a")).is_success
        sockets[0].close()
        wait_until(lambda: fetch(url).is_success, "a free slot")
        assert say(sockets[1], b"still") == b"STILL"
        chat("DELETE", "links")
        assert {connection.recv(1) for connection in sockets[1:63]} == {b""}
        with pytest.raises(httpx2.TransportError):
            endless.read()
    again = link(chat, port=port)
    wait_until(lambda: fetch(again).is_success, "the slots to be freed")


def test_behind_a_proxy_each_link_has_a_host_of_its_own(http, kept_port):
    config = f"[http]\nlinks_address = '127.0.0.1:{kept_port}'\nlinks_url = 'https://*.links.example'"
    chat = Api(http(config=config))["chat"]
    port = start_dev_server(chat)
    url, other = (urlsplit(link(chat, port=port)) for _ in range(2))
    assert url.scheme == "https" and url.netloc.endswith(".links.example") and url.netloc != other.netloc

    def as_the_proxy(host, path, **headers):
        return fetch(f"http://127.0.0.1:{kept_port}{path}", headers={"Host": host, **headers})

    assert "/assets/app.js" in as_the_proxy(url.netloc, url.path).text
    entered = as_the_proxy(url.netloc, f"{url.path}/elsewhere.example?a", **NAVIGATION)
    assert entered.headers["Location"] == f"https://{url.netloc}//elsewhere.example?a"
    cookie, *attributes = entered.headers.get_list("Set-Cookie")[0].split("; ")
    assert {"HttpOnly", "Secure"} <= set(attributes)
    browser = {"User-Agent": "Mozilla/5.0", "Cookie": f"own=1; {cookie}"}
    page = as_the_proxy(url.netloc, "/x?Set-Cookie=b=2;Domain=links.example", Origin=f"https://{url.netloc}", **browser)
    assert page.headers["Set-Cookie"] == "b=2" and "Content-Security-Policy" not in page.headers
    assert (page.json()["headers"]["cookie"], page.json()["headers"]["origin"]) == ("own=1", f"http://localhost:{port}")
    assert as_the_proxy(other.netloc, "/x", **browser).status_code == 403
    for sender in ({"Origin": f"https://{other.netloc}"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}):
        assert as_the_proxy(url.netloc, "/x", **browser, **sender).status_code == 403
    assert "Host header" in failed(as_the_proxy(f"127.0.0.1:{kept_port}", url.path, **NAVIGATION))[1]


def test_on_every_interface_a_link_has_the_name_that_its_maker_used(http):
    server = http(config="[http]\nallowed_hosts = ['box.example']\nlinks_address = '0.0.0.0:0'")
    made = server.send("POST", {"port": 3000}, {"Host": "box.example:8080"}, "/v1/workspaces/chat/links")
    url = urlsplit(json.loads(made.body)["url"])
    assert url.hostname == "box.example"
    refusal = fetch(f"http://127.0.0.1:{url.port}{url.path}", headers={"Host": url.netloc, **NAVIGATION})
    assert "`links_url`" in failed(refusal)[1]


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ("links_url = 'https://*.links.example'", "also set `links_address`"),
        ("links_address = '8081'", "an IP address and a port"),
        ("links_url = 'https://links.example/path'", "without a path"),
        ("links_url = 'https://a.*.example'", "without a path"),
    ],
)
def test_a_wrong_setting_is_explained(cli, table, said):
    assert said in cli("serve", config=f"[http]\n{table}").stderr
