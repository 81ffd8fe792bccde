"""The Python client against a running napbox. Each test runs on `Napbox` and on `AsyncNapbox`."""

import asyncio
import dataclasses
import hashlib
import inspect
import io
import json
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from datetime import timedelta
from urllib.parse import urlsplit

import httpx2
import pytest

import napbox
from harness import CHECKOUT, PATIENCE, require, wait_until, write_skill
from harness.processes import descendants
from harness.servers import full_server, mcp_config, scripted_server
from napbox import AsyncNapbox, AsyncWorkspace, Exit, Napbox, Output, Workspace, results


class Awaiting:
    """An asynchronous object that is called as its blocking twin is."""

    def __init__(self, inner, runner):
        self._inner, self._runner = inner, runner

    def __getattr__(self, name):
        found = getattr(self._inner, name)
        return (lambda *words, **options: self._settle(found(*words, **options))) if callable(found) else found

    def _wait(self, awaitable):
        async def wait():
            return await awaitable

        return self._runner.run(wait())

    def _settle(self, result):
        result = self._wait(result) if inspect.isawaitable(result) else result
        if hasattr(result, "__aenter__"):
            return self._stream(result)
        return Awaiting(result, self._runner) if isinstance(result, AsyncWorkspace) else result

    @contextmanager
    def _stream(self, opening):
        items = self._wait(opening.__aenter__())
        try:
            yield iter(lambda: self._wait(anext(items, None)), None)
        finally:
            self._wait(opening.__aexit__(None, None, None))


@pytest.fixture(params=["blocking", "async"])
def connect(request):
    with asyncio.Runner() as runner:
        yield Napbox if request.param == "blocking" else lambda *words: Awaiting(AsyncNapbox(*words), runner)


@pytest.fixture
def server(http):
    return http()


@pytest.fixture
def client(connect, server):
    return connect(server.url, server.token)


@pytest.fixture
def chat(client):
    return client.workspace("chat")


def test_an_apps_work_wakes_nothing(client, chat, tmp_path):
    assert not chat.exists()
    chat.configure(owner="ann", labels={"plan": "free", "old": "x"}, secrets={"KEY": "s3cret"})
    settings = chat.configure(labels={"old": None})
    assert settings == chat.settings() == results.CurrentSettings("ann", {"plan": "free"}, {}, ["KEY"])

    [added] = chat.add_skills(write_skill(tmp_path, "greet", body="Say hello.\n"))
    assert added.name == "greet" and [skill.name for skill in chat.skills()] == ["greet"]
    assert "greet" in chat.instructions() and "bash" in [tool["name"] for tool in chat.tools()]
    assert b"Say hello." in chat.skill_file("greet", "SKILL.md") and chat.list_files().entries == []
    assert "Say hello." in chat.call("skill", {"name": "greet"}).text
    assert chat.remove_skill("greet") and not chat.skills()
    assert chat.download(chat.offload_context("one", [{"role": "user"}])) == b'{"role": "user"}\n'
    assert chat.download(chat.offload_tool_result("one", "call", "long")) == b"long"
    assert (chat.reset().state, chat.status().wakes) == ("asleep", 0)

    client.workspace("other").configure(owner="bob")
    [summary] = client.workspaces(labels={"plan": "free"})
    assert (summary.id, summary.owner) == ("chat", "ann") and summary.created_at <= summary.last_used_at
    assert client.destroy_workspaces(owner="ann") == ["chat"] and not chat.destroy()
    assert client.workspace("other").destroy()


def test_a_command_whole(chat):
    data = random.randbytes(3 << 20)
    copied = chat.exec(["cat"], stdin=data)
    assert copied.stdout_bytes == data and (copied.exit_code, copied.checkpoint) == (0, None)

    failed = chat.exec(r'printf "$WORD\377"; pwd >&2; exit 3', env={"WORD": "é"}, cwd="/usr")
    assert (failed.stdout, failed.stderr, failed.exit_code) == ("é\ufffd", "/usr\n", 3)
    assert chat.exec("sleep 600", timeout=0.0001).timed_out
    with pytest.raises(ValueError, match="positive"):
        chat.exec("true", timeout=0)
    assert (chat.sleep().state, chat.wake().state) == ("asleep", "awake")


def test_output_comes_as_it_is_written_and_a_split_character_stays_whole(chat):
    with chat.exec_stream(r"printf 'a\303'; until [ -e go ]; do sleep 0.05; done; printf '\251\303'; exit 4") as events:
        assert next(events) == Output("stdout", b"a\xc3", "a")
        chat.upload("go", b"")
        *rest, last = events
    assert "".join(piece.text for piece in rest) == "é\ufffd"
    assert isinstance(last, Exit) and last.exit_code == 4


def sleepers(server):
    return [process for process in descendants(server.pid) if process.command == "sleep 600"]


def test_leaving_a_stream_kills_its_command(chat, server):
    with chat.exec_stream(["sleep", "600"]):
        [sleeper] = wait_until(lambda: sleepers(server))
    wait_until(lambda: not sleeper.alive)


def test_cancelling_kills_a_command_and_spares_the_others(server):
    async def main():
        chat = AsyncNapbox(server.url, server.token).workspace("chat")
        waiting = asyncio.create_task(chat.exec("until [ -e go ]; do sleep 0.05; done; echo spared"))
        sleeping = asyncio.create_task(chat.exec(["sleep", "600"]))
        [sleeper] = await asyncio.to_thread(wait_until, lambda: sleepers(server))
        sleeping.cancel()
        await asyncio.to_thread(wait_until, lambda: not sleeper.alive)

        async def pieces():
            yield b"now"

        await chat.upload("go", pieces())
        assert (await waiting).stdout == "spared\n" and await chat.download("go") == b"now"

    asyncio.run(main())


def test_a_stream_that_breaks_off_is_an_error(chat, server):
    with pytest.raises(napbox.Conflict), chat.exec_stream(["sleep", "600"]) as events:
        chat.reset()
        list(events)
    with pytest.raises(napbox.ConnectionLost, match="outcome is unknown"), chat.exec_stream("sleep 600") as events:
        server.stop(signal.SIGKILL)
        list(events)
    with pytest.raises(napbox.Unreachable):
        chat.status()


def test_files_are_streamed(chat):
    data = random.randbytes(5 << 20)
    for content in (data, io.BytesIO(data), [data[:7], b"", data[7:]]):
        assert chat.upload("in/big.bin", content).size == len(data)
        with chat.download_stream("in/big.bin") as pieces:
            pieces = list(pieces)
        assert len(pieces) > 1 and b"".join(pieces) == data
        assert chat.delete_file("in") and not chat.delete_file("in")

    def failing():
        yield data
        raise OSError("the source broke")

    with pytest.raises(OSError, match="the source broke"):
        chat.upload("half", failing())
    assert chat.list_files().entries == []


def test_any_name_is_a_name_and_a_folder_is_no_file(chat):
    name = "a b/é?#%2F+\r\n.json"
    assert chat.upload(name, '{"entries": []}').path == name
    assert chat.download(name) == b'{"entries": []}'
    assert chat.download(chat.upload("/tmp/outside", "far").sandbox_path) == b"far"
    with pytest.raises(napbox.Invalid, match="is a folder"):
        chat.download("a b")
    with pytest.raises(napbox.Invalid, match="is a file"):
        chat.list_files(name)
    for refused in (chat.delete_file, chat.delete_checkpoint, chat.revoke_token):
        with pytest.raises(napbox.Invalid, match="empty"):
            refused("")


def test_a_listing_has_every_page_and_what_changed(connect, http):
    server = http(config="history.enabled = false")
    chat = connect(server.url, server.token).workspace("chat")
    chat.exec("mkdir many && cd many && seq 10001 | xargs touch")
    listing = chat.list_files("many")
    assert len({entry.path for entry in listing.entries}) == 10_001
    chat.delete_file("many")
    chat.upload("deep/new.txt", "new")
    assert [entry.path for entry in chat.list_files(since=listing.as_of).entries] == ["deep/new.txt"]


def test_history_forks_and_exports(client, chat):
    first, second = (chat.exec(f"echo {word} > note").checkpoint for word in ("one", "two"))
    named = chat.create_checkpoint("both")
    assert [checkpoint.id for checkpoint in chat.checkpoints()][:3] == [named.id, second, first]
    assert "+two" in chat.diff(second).diff
    assert chat.fork("again", checkpoint=first).download("note") == b"one\n"
    assert chat.undo(second).changed == ["note"] and chat.download("note") == b"one\n"
    assert chat.restore(named.id).changed == ["note"]
    with chat.export() as pieces:
        archive = b"".join(pieces)
    client.workspace("copy").import_(archive)
    assert client.workspace("copy").download("note") == b"two\n"
    assert chat.delete_checkpoint(named.id) and chat.delete_history() and chat.checkpoints() == []


def test_servers_and_their_tools(connect, http):
    server = http(config=mcp_config())
    chat = connect(server.url, server.token).workspace("chat")
    assert [report.name for report in chat.add_server("one", full_server(location="host"))] == ["one"]
    [tool] = [tool["name"] for tool in chat.tools() if tool["name"].endswith("inspect")]
    # The tool wants this argument in a header too.
    assert chat.call(tool, {"region": " é"}).structured["arguments"] == {"region": " é"}
    assert [own.definition["name"] for own in chat.server_tools("one") if own.name == tool] == ["inspect"]
    assert chat.status().servers == chat.servers() and chat.remove_server("one")

    chat.add_server("two", scripted_server(location="host"))
    told, code = [], "progress(1, total=2); say('done')"
    assert chat.call("two__run", {"code": code}, on_progress=lambda *report: told.append(report)).text == "done"
    assert told == [(1, 2, None)]

    # It is slow enough to be answered with events.
    assert chat.call("bash", {"command": "sleep 3.2; echo late"}).structured["stdout"] == "late\n"
    assert chat.call("read", {"file_path": "absent"}).is_error
    with pytest.raises(napbox.Invalid, match="nö"):
        chat.call("nö")


def test_tokens_and_errors_by_code(connect, http):
    server = http(config='workspace.max_upload_size = "1MiB"')
    chat = connect(server.url, server.token).workspace("chat")
    chat.upload("note", "hello")
    token = chat.create_token(scope="read", expires_in=3600)
    assert token.expires_at and token.token_id == hashlib.sha256(token.token.encode()).hexdigest()
    assert token.token not in repr(token)
    reader = connect(server.url, token.token).workspace("chat")
    assert reader.download("note") == b"hello"

    def fails(kind, code, status, call, *arguments):
        with pytest.raises(kind) as caught:
            call(*arguments)
        assert (caught.value.code, caught.value.status) == (code, status)

    fails(napbox.Forbidden, "forbidden", 403, reader.upload, "note", "")
    fails(napbox.Forbidden, "forbidden", 403, reader.call, "bash")
    fails(napbox.NotFound, "not_found", 404, chat.download, "absent")
    fails(napbox.Invalid, "invalid", 400, chat.add_skills, b"no archive")
    fails(napbox.TooLarge, "too_large", 413, chat.upload, "big", bytes(8 << 20))
    fails(napbox.TooLarge, "too_large", 413, chat.upload, "big", io.BytesIO(bytes(8 << 20)))
    assert chat.revoke_token(token.token_id) and not chat.revoke_tokens()
    fails(napbox.Unauthorized, "unauthorized", 401, reader.status)


def test_links_and_usage(client, chat):
    chat.configure(owner="ann")
    chat.exec("echo drawn > chart.txt")
    link = chat.link(file="chart.txt", expires_in=3600)
    # Names beneath `localhost` are the browser's to resolve.
    url = urlsplit(str(link))
    address = url._replace(netloc=f"127.0.0.1:{url.port}").geturl()

    def follow():
        return httpx2.get(address, headers={"Host": url.netloc}, trust_env=False)

    assert follow().text == "drawn\n" and link.url not in repr(link)
    assert chat.revoke_link(link.link_id) and follow().is_client_error and not chat.revoke_links()

    chat.sleep()
    wait_until(lambda: client.usage(workspace="chat").total.wakes)
    assert [(used.workspace, used.wakes) for used in client.usage(owner="ann").usage] == [("chat", 1)]
    assert client.usage(until=link.expires_at - timedelta(days=2)).usage == []


def test_the_operator_answers_requests(connect, http, machine):
    (app := machine.root / "app").mkdir()
    server = http("--project", app)
    client = connect(server.url, server.token)
    for content, answer in [("1", client.deny), ("2", client.approve)]:
        done = client.workspace("chat").exec(f"echo {content} > .mcp.json")
        assert done.held == [f"{app}/.mcp.json"] and done.held[0] in done.notice
        [request] = client.requests()
        assert answer(request.id).kind == "file" and client.requests() == []
    assert (app / ".mcp.json").read_text() == "2\n"


def test_https_is_verified(server, machine):
    require(shutil.which("socat") and shutil.which("openssl"), "needs socat and openssl")
    key, certificate, log = (machine.root / name for name in ("key.pem", "certificate.pem", "socat.log"))
    make = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=napbox", "-keyout", key]
    subprocess.run([*make, "-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate], check=True)
    log.touch()
    listen = f"OPENSSL-LISTEN:0,bind=127.0.0.1,fork,verify=0,cert={certificate},key={key}"
    program = (
        "import asyncio, napbox, sys; napbox.Napbox(*sys.argv[1:]).workspace('a').upload('note', 'over TLS');"
        "print(asyncio.run(napbox.AsyncNapbox(*sys.argv[1:]).workspace('a').download('note')))"
    )
    with subprocess.Popen(["socat", "-d", "-d", "-lf", log, listen, f"TCP:127.0.0.1:{server.port}"]) as proxy:
        try:
            port = wait_until(lambda: re.search(r"listening on .*:(\d+)\n", log.read_text()))[1]
            command = [sys.executable, "-c", program, f"https://127.0.0.1:{port}", server.token]
            trusting, wary = (
                subprocess.run(command, env=machine.environment(env), capture_output=True, text=True, timeout=PATIENCE)
                for env in ({"SSL_CERT_FILE": certificate}, {})
            )
        finally:
            proxy.kill()
    assert trusting.stdout == "b'over TLS'\n", trusting.stderr
    assert "Unreachable" in wary.stderr and "CERTIFICATE_VERIFY_FAILED" in wary.stderr


def test_a_wrong_address_is_told(connect, server):
    with pytest.raises(napbox.Invalid, match="like http://"):
        connect("127.0.0.1:8080")
    with pytest.raises(napbox.Invalid, match="printable"):
        connect(server.url, "a\r\nb")
    with pytest.raises(napbox.Unreachable, match="cannot reach"):
        connect(server.url.replace("http:", "https:")).workspaces()
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(napbox.Unreachable, match="cannot reach"):
            connect(f"http://127.0.0.1:{unused.getsockname()[1]}").workspaces()


@pytest.mark.parametrize(("blocking", "awaiting"), [(Napbox, AsyncNapbox), (Workspace, AsyncWorkspace)])
def test_both_clients_have_the_same_methods(blocking, awaiting):
    def public(kind):
        return {name for name in dir(kind) if not name.startswith("_")}

    assert public(blocking) == public(awaiting)


def test_the_results_have_the_fields_of_the_api():
    schemas = json.loads((CHECKOUT / "docs/openapi.json").read_text())["components"]["schemas"]
    for name, kind in [*inspect.getmembers(results, dataclasses.is_dataclass), ("ExecResult", napbox.ExecResult)]:
        fields = {
            field.name.removesuffix("_bytes") if kind is napbox.ExecResult else field.name
            for field in dataclasses.fields(kind)
        }
        assert fields == set(schemas[name]["properties"]) - {"next_cursor"}, name
