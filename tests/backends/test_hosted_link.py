"""The link over WebSocket: what a cut costs, and who is let in."""

import hashlib
import os
import random
import signal
import socket

from harness import wait_until
from harness.hosted import failure, on
from harness.hosted.peer import ALWAYS, Request, refuse
from harness.hosted.sites import VENDORS
from harness.hosted.tls import tls_front
from harness.rest import Api
from harness.servers import FIXTURES, SYSTEM_PYTHON

WAIT = "until test -e go; do sleep 0.05; done"
UPGRADE = {"host": "sandbox", "connection": "Upgrade", "upgrade": "websocket", "sec-websocket-version": "13"}
UPGRADE["sec-websocket-key"] = "AAAAAAAAAAAAAAAAAAAAAA=="


def start_command(box, then):
    call = box.start("bash", command=f"echo once >> runs; echo before; {WAIT}; {then}")
    wait_until(lambda: box.call("bash", command="test -s runs").data["exit_code"] == 0, "the command to start")
    return call


@on(*VENDORS)
def test_a_cut_link_gives_the_true_result_once_and_keeps_jobs_and_servers(site, serve):
    server = {"command": SYSTEM_PYTHON, "args": ["-c", (FIXTURES / "scripted_server.py").read_text()]}
    box, peer = serve(config=site.config(mcp={"one": server})), site.peer
    server_id = box.call("one__run", code="import os; say(str(os.getpid()))").text
    job = box.call("bash", command="read line; echo got $line", background=True).data["job_id"]
    call, links = start_command(box, "echo after; exit 7"), len(peer.links())
    peer.cut_links()
    box.sh("echo once >> sent-in-the-gap; touch go")
    assert (call.result().data["stdout"], call.result().data["exit_code"]) == ("before\nafter\n", 7)
    assert box.sh("cat runs sent-in-the-gap") == "once\nonce\n" and len(peer.links()) > links
    said = box.call("job", action="input", job_id=job, text="it\n").data["stdout"]
    assert said + box.call("job", action="wait", job_id=job).data["stdout"] == "got it\n"
    assert server_id.isdigit() and box.call("one__run", code="import os; say(str(os.getpid()))").text == server_id
    assert box.status()["wakes"] == 1


@on("e2b")
def test_a_command_that_ends_while_the_link_is_down_is_reported_afterwards(site, serve):
    box, peer = serve(config=site.config()), site.peer
    call = start_command(box, "echo after; touch done")
    peer.inject("GET /", refuse(503), ALWAYS)
    peer.cut_links()
    peer.cell.write("/home/user/workspace/go", b"")
    wait_until(peer.cell.path("/home/user/workspace/done").exists, "the command to end")
    assert not call.done()
    peer.mend()
    assert call.result().data["stdout"] == "before\nafter\n" and box.sh("cat runs") == "once\n"


@on("daytona")
def test_transfers_are_whole_however_often_the_link_is_cut(site, http):
    chat, content = Api(http(config=site.config()))["chat"], random.Random(1).randbytes(6 << 20)
    chat.sh("true")
    site.peer.cut_after = 700_001
    chat("PUT", "files/in", content=content)
    assert chat.sh("cp in out; sha256sum < in").split()[0] == hashlib.sha256(content).hexdigest()
    assert chat.download("out") == content and len(site.peer.links()) > 10 and chat("GET")["wakes"] == 1


@on("e2b")
def test_only_the_holder_of_the_secret_is_let_in_and_it_is_nowhere_else(site, serve):
    box, peer = serve(config=site.config(), env={"NAPBOX_LOG": "trace"}), site.peer
    inside = box.sh("cat /proc/[0-9]*/cmdline ~/../log ~/../marker; env")
    digest = site.gateways(peer.cell.id)[0].command.split()[-1]
    everything = inside + box.stderr + repr([it for it in peer.requests if not it.matches(peer.UPLOAD)])
    words = {everything[start : start + 32] for start in range(len(everything))}
    assert len(digest) == 64 and digest not in {hashlib.sha256(word.encode()).hexdigest() for word in words}

    links = len(peer.links())
    for wrong in (b"", digest.encode()):
        with peer.cell.proxy(Request("GET", "/", UPGRADE, b""), 5600, "/") as stranger:
            assert stranger.recv(4096).startswith(b"HTTP/1.1 101")
            greeting = b"\x01" + bytes(8) + wrong
            stranger.sendall(bytes([0x82, 0x80 | len(greeting)]) + bytes(4) + greeting)
            assert stranger.recv(1, socket.MSG_WAITALL) == b""
    assert box.sh("echo still") == "still\n" and len(peer.links()) == links


@on("e2b")
def test_a_sandbox_that_expires_in_a_call_is_said_to_have(site, serve):
    box = serve(config=site.config())
    call, id = start_command(box, "true"), box.status()["sandbox_id"]
    site.lose_files()
    assert "outcome is unknown" in call.result().text
    assert "together with its storage" in box.call("bash", command="true").text
    assert f"{id} has expired or was deleted at e2b" in box.stderr


@on("e2b")
def test_the_gateway_of_a_killed_host_gives_way_to_the_next_with_all_its_processes(site, serve):
    box = serve(config=site.config())
    box.sh("(trap '' TERM HUP; setsid sleep 900 &) >/dev/null 2>&1")
    left = site.peer.cell.processes()
    os.kill(box.pid, signal.SIGKILL)
    assert serve(config=site.config()).sh("echo next") == "next\n"
    assert any(process.command == "sleep 900" for process in left)
    wait_until(lambda: not any(process.alive for process in left), "the earlier gateway's processes to end")


@on("e2b")
def test_a_link_that_stays_down_for_the_lease_is_an_honest_loss(site, serve):
    box, peer = serve(config=site.config(sandbox={"lease": "3s"})), site.peer
    call = start_command(box, "true")
    peer.inject("GET /$", refuse(503), ALWAYS)
    peer.cut_links()
    assert "outcome is unknown" in call.result().text
    peer.mend()
    after = box.call("bash", command="cat runs")
    assert after.data["stdout"] == "once\n" and "was lost" in after.text


@on("e2b")
def test_requests_and_the_link_go_over_tls(site, cli, tmp_path):
    with tls_front(site.peer, tmp_path) as (url, certificate):
        config = site.with_options(api_url=url, sandbox_url=url)
        assert "certificate" in failure(cli, config) and site.peer.requests == []
        done = cli("exec", "--", "echo", "hi", config=config, env={"SSL_CERT_FILE": certificate})
    assert done.stdout == "hi\n" and site.peer.links(), done.stderr
