"""The loopback of a `local` sandbox without a network, which lies on the host's own."""

import socket
import subprocess
from contextlib import ExitStack

import pytest

from harness import PYTHON, Box, require_backend
from harness.sandboxes import python
from harness.servers import full_server, mcp_config, scripted_server, toml

# `outcome(action)` is "ok", or the name of the error.
OUTCOME = """
import errno, socket
from socket import AF_INET, AF_INET6, SOCK_DGRAM, SOCK_RAW, SOCK_STREAM
def outcome(action):
    try:
        action()
        return "ok"
    except OSError as error:
        return errno.errorcode[error.errno]
def dial(address, port, family=AF_INET):
    return outcome(lambda: socket.socket(family).connect((address, port)))
"""
# Runs a command under a filter that forbids `pidfd_getfd`, as a container's does.
FORBID_GETFD = """
import ctypes, os, struct, sys
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, 438), (0x06, 0, 0, 0x50001), (0x06, 0, 0, 0x7FFF0000)]
program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
libc = ctypes.CDLL(None)
assert libc.prctl(38, 1, 0, 0, 0) == 0
assert libc.prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(program)), 0, 0) == 0
os.execv(sys.argv[1], sys.argv[1:])
"""
WITHOUT_GETFD = [PYTHON, "-c", FORBID_GETFD]


@pytest.fixture
def local(serve):
    require_backend("local")
    return lambda *flags, **options: serve("--backend", "local", *flags, **options)


def run(box, code):
    return box.sh(python(OUTCOME + code)).split()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def test_each_sandbox_has_its_own_ports_which_are_not_the_hosts(local):
    port, boxes = free_port(), {name: local("--workspace", name) for name in ["one", "two", "none"]}
    for name, address in [("one", "0.0.0.0"), ("two", "127.0.0.1")]:
        serving = f"echo {name} > name; /usr/bin/python3 -m http.server --bind {address} {port}"
        boxes[name].call("bash", command=serving, background=True)
        boxes[name].sh(f"until (: </dev/tcp/127.0.0.1/{port}); do sleep 0.05; done")
    for name in ["one", "two"]:
        fetch = f"import urllib.request as r; print(r.urlopen('http://localhost:{port}/name').read().decode())"
        assert run(boxes[name], fetch) == [name]
    own = run(boxes["one"], "print(socket.create_server(('127.0.0.1', 0)).getsockname()[0])")[0]
    assert run(boxes["none"], f"print(dial('127.0.0.1', {port}), dial('{own}', {port}))") == ["ECONNREFUSED"] * 2
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


def test_both_families_can_share_a_port(local):
    script = f"""
four = socket.create_server(("127.0.0.1", {free_port()}))
port = four.getsockname()[1]
print(dial("::1", port, AF_INET6))
six = socket.create_server(("::1", port), family=AF_INET6)
print(dial("::1", port, AF_INET6), six.accept() and "six", dial("127.0.0.1", port), four.accept() and "four")
"""
    assert run(local(), script) == ["ok", "ok", "six", "ok", "four"]


def test_no_service_of_the_host_is_reached_by_any_kind_of_socket(local):
    with ExitStack() as stack:
        listeners = [
            socket.create_server(("127.0.0.1", 0)),
            socket.create_server(("0.0.0.0", 0)),
            socket.create_server(("0.0.0.0", 0), reuse_port=True),
        ]
        ports = [stack.enter_context(listener).getsockname()[1] for listener in listeners]
        script = f"""
import ctypes
own = socket.create_server(("127.0.0.1", 0)).getsockname()[0]
twin = socket.create_server(("127.0.0.1", {ports[2]}), reuse_port=True)
tries = [("127.0.0.1", AF_INET), ("0.0.0.0", AF_INET), (own, AF_INET), ("::ffff:127.0.0.1", AF_INET6)]
print(*{{dial(address, port, family) for port in {ports} for address, family in tries}})
print(outcome(lambda: socket.socket().sendto(b"x", socket.MSG_FASTOPEN, ("127.0.0.1", {ports[0]}))))
print(outcome(lambda: socket.socket().setsockopt(socket.SOL_TCP, 30, 1)))
print(outcome(lambda: socket.socket().setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"")))
MPTCP, SCTP = 262, 132
for kind, protocol in [(SOCK_DGRAM, 0), (SOCK_RAW, 1), (SOCK_STREAM, MPTCP), (SOCK_STREAM, SCTP)]:
    print(outcome(lambda: socket.socket(AF_INET, kind, protocol)))
# The keeper cannot read the memory of a process that is not dumpable, and leaves its calls to the kernel.
ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)
print(dial("127.0.0.1", {ports[0]}))
"""
        assert run(local(), script) == ["ECONNREFUSED", "ENOTSUP", "ENOTSUP", "EPERM", *["ENETUNREACH"] * 4, "EACCES"]
        for listener in listeners:
            listener.setblocking(False)
            pytest.raises(BlockingIOError, listener.accept)


def test_a_client_that_waits_for_a_full_server_holds_up_no_other_call(local):
    script = """
import os, struct, threading, time
server = socket.create_server(("127.0.0.1", 0), backlog=0)
first = socket.create_connection(server.getsockname())
(waiting := threading.Thread(target=lambda: print(dial(*server.getsockname())))).start()
while f":{server.getsockname()[1]:04X} 02 " not in open("/proc/net/tcp").read():
    time.sleep(0.01)
os.chmod(".", 0o700)
(hasty := socket.socket()).setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", 0, 100_000))
print(waiting.is_alive(), outcome(lambda: hasty.connect(server.getsockname())), flush=True)
hasty.close()
server.accept()
waiting.join()
"""
    assert run(local(), script) == ["True", "EINPROGRESS", "ok"]


def test_a_server_that_speaks_http_runs_there(local):
    port = free_port()
    box = local(config=mcp_config(web=full_server("--http", str(port), url=f"http://127.0.0.1:{port}/mcp")))
    assert box.call("web__echo", text="hello").text == "hello"


@pytest.mark.parametrize("setting", ["allow_hosts", "credentials"])
def test_where_the_kernel_cannot_they_are_refused_by_name_and_a_server_gets_no_value(machine, setting):
    require_backend("local")
    tables = {
        "allow_hosts": {"sandbox": {"allow_hosts": ["example.com"]}},
        "credentials": {"credentials": {"A": {"value": "x", "hosts": ["example.com"]}}},
    }
    command = [*WITHOUT_GETFD, *machine.command("exec", "--backend", "local", "true", config=toml(tables[setting]))]
    refusal = subprocess.run(command, env=machine.environment(), capture_output=True, text=True)
    assert f"`local` cannot honour `{setting}` here" in refusal.stderr
    config = mcp_config(s=scripted_server(env={"TOKEN": "made-up-key"}))
    with Box(machine, [*WITHOUT_GETFD, *machine.command("serve", "--backend", "local", config=config)]) as box:
        assert box.call("s__run", code="say(os.environ['TOKEN'])").text.startswith("napbox_placeholder_")
        assert "not even loopback" in box.call("bash", command=python("import socket; socket.socket()")).text
    config = mcp_config(web=full_server("--http", "8000", url="http://localhost:8000/mcp"))
    with Box(machine, [*WITHOUT_GETFD, *machine.command("serve", "--backend", "local", config=config)]) as box:
        assert "no loopback" in box.call("web__echo", text="").text
