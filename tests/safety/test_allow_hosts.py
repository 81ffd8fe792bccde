"""`allow_hosts` and `--preview`. Every destination is a loopback server that the test started."""

import base64
import json
import re
import shutil
import subprocess
import urllib.request
from contextlib import ExitStack

import pytest

from harness import VENV_BIN, python_paths, require, require_backend, wait_until
from harness.node import require_node
from harness.sandboxes import python, succeeds, write_file
from harness.servers import scripted_server, toml
from harness.web import Web, make_authority, write_packages
from harness.workbench import create, done, output, refused, workbench_config

# The real pip, without the seconds that making a venv takes.
PIP = "/usr/bin/python3 $(ls /usr/share/python-wheels/pip-*)/pip install -q --retries 0 --disable-pip-version-check"
# `ask(text)` sends it to the proxy, and gives the status of the answer.
ASK = """
import http.client, os, socket
def dial():
    return socket.create_connection(("127.0.0.1", int(os.environ["http_proxy"].split(":")[2])))
def ask(text, proxy=None):
    (proxy := proxy or dial()).sendall(f"{text}\\r\\n\\r\\n".encode())
    (answer := http.client.HTTPResponse(proxy, method=text.split()[0])).begin()
    if not text.startswith("CONNECT"):
        answer.read()
    return answer.status
"""


@pytest.fixture
def web(machine):
    require_backend("bubblewrap")
    folder = write_packages(machine.root / "web")
    with ExitStack() as stack:
        yield lambda certificate=None: stack.enter_context(Web(folder, certificate))


def fetch(url):
    return python(f"import urllib.request as r; print(r.urlopen({url!r}).read().decode())")


@pytest.mark.parametrize("site", ["bubblewrap", "docker", "kubernetes"], indirect=True)
def test_pip_installs_from_the_listed_index_and_another_server_gets_nothing(site, serve, web):
    index, other = web(), web()
    box = serve(config=site.config(sandbox={"allow_hosts": [index.address]}))
    assert index.address in box.instructions
    box.sh(f"{PIP} --target lib --index-url {index.url}/simple greeting")
    assert box.sh("python3 lib/greeting.py") == "hello from the index\n"

    denied = box.call("bash", command=f"{PIP} --target lib --index-url {other.url}/simple greeting")
    assert denied.data["exit_code"] != 0 and f"--allow-host {other.address}" in denied.data["notes"][0]
    assert f"{other.address} is not on the sandbox's allow-list" in box.stderr
    assert box.sh(python(f"{ASK}print(ask('CONNECT {other.address} HTTP/1.1'))")) == "403\n"
    assert box.sh(python(f"{ASK}print(ask('TRACE {index.url}/ HTTP/1.1'))")) == "400\n"
    for server in (index, other):
        assert not succeeds(box, python(f"import socket; socket.create_connection(('127.0.0.1', {server.port}))"))
    assert other.connections == 0


def test_five_tools_work_behind_the_operators_proxy_and_authority(serve, machine, web):
    require(all(map(shutil.which, ["curl", "git", "openssl"])), "needs curl, git and openssl")
    node = require_node()
    authority, certificate = make_authority(machine.root / "keys")
    secure, plain, proxy = web(certificate), web(), web()
    for command in (["init", "--bare"], ["update-server-info"]):
        (repository := machine.root / "web/repo.git").mkdir(exist_ok=True)
        subprocess.run(["git", *command], cwd=repository, env=machine.environment(), check=True, capture_output=True)
    toolchains = [str(path) for path in [*python_paths(), node.program.parents[1]] if not path.is_relative_to("/usr")]
    sandbox = {"allow_hosts": [secure.address, plain.address], "ca_file": str(authority), "read_only": toolchains}
    env = {"PATH": f"{VENV_BIN}:{node.search_path}", "ALL_PROXY": f"http://me:hunter2@{proxy.address}"}
    box = serve(config=toml({"sandbox": sandbox}), env=env)

    for command in [
        f"curl -fsS {secure.url}/hello",
        f"{PIP} --target by-pip --index-url {secure.url}/simple greeting",
        f"uv pip install --python /usr/bin/python3 --target by-uv --index-url {secure.url}/simple greeting",
        f"npm i --fetch-retries=0 --no-audit --no-update-notifier --registry {secure.url} {secure.url}/greeting.tgz",
        f"git clone {secure.url}/repo.git",
    ]:
        before = len(proxy.requests)
        box.sh(command)
        assert {line for line, _ in proxy.requests[before:]} == {f"CONNECT {secure.address}"}, command
    box.sh("ls by-pip/greeting.py by-uv/greeting.py node_modules/greeting/package.json repo/.git")
    box.sh(f"curl -sS {plain.url}/hello")
    assert proxy.requests[-1][0] == f"GET {plain.url}/hello" and plain.connections == 0

    login = f"Basic {base64.b64encode(b'me:hunter2').decode()}"
    assert {headers["Proxy-Authorization"] for _, headers in proxy.requests} == {login}
    assert not re.search("hunter2|PRIVATE KEY", box.sh('env; cat "$SSL_CERT_FILE"'))
    assert not succeeds(box, f"env -u CURL_CA_BUNDLE -u SSL_CERT_FILE curl {secure.url}/hello")


def test_fetch_in_node_and_cargo_use_the_list_and_the_authority(serve, machine, web):
    node = require_node()
    sysroot = subprocess.run(["rustc", "--print", "sysroot"], capture_output=True, text=True, check=True).stdout.strip()
    authority, certificate = make_authority(machine.root / "keys")
    secure = web(certificate)
    write_file(machine.root / "web/config.json", json.dumps({"dl": secure.url}))
    entry = {"name": "greeting", "vers": "1.2.3", "deps": [], "cksum": "0" * 64, "features": {}}
    write_file(machine.root / "web/gr/ee/greeting", json.dumps(entry))
    toolchains = [path for path in (sysroot, str(node.program.parents[1])) if not path.startswith("/usr")]
    sandbox = {"allow_hosts": [secure.address], "ca_file": str(authority), "read_only": toolchains}
    box = serve(config=toml({"sandbox": sandbox}))
    assert (
        box.sh(f"{node.program} -e 'fetch(\"{secure.url}/hello\").then(r => r.text()).then(console.log)'") == "hello\n"
    )
    cargo = f"PATH={sysroot}/bin:$PATH; cargo new -q --vcs none app && cd app && cargo add greeting --registry own"
    assert "1.2.3" in box.sh(f"{cargo} && cat Cargo.toml", env={"CARGO_REGISTRIES_OWN_INDEX": f"sparse+{secure.url}/"})


def test_a_server_in_the_sandbox_is_reached_beside_an_allowed_port_of_the_host(serve, web):
    allowed, other = web(), web()
    box = serve("--allow-host", allowed.address)
    box.call("bash", command=f"echo own > hello; python3 -m http.server {other.port}", background=True)
    box.sh(f"until (: </dev/tcp/127.0.0.1/{other.port}); do sleep 0.05; done")
    assert box.sh(fetch(f"{allowed.url}/hello")) == "hello\n"
    assert box.sh(fetch(f"{other.url}/hello")) == "own\n\n"
    assert box.sh(python(f"{ASK}print(ask('CONNECT {other.address} HTTP/1.1'))")) == "200\n"
    assert other.connections == 0


def test_a_name_that_leads_to_loopback_needs_its_address_on_the_list_too(serve, web):
    server = web()
    url, named = f"http://localhost:{server.port}/hello", ["--allow-host", f"localhost:{server.port}"]
    denied = serve(*named).call("bash", command=fetch(url))
    assert "403" in denied.data["stderr"] and "loopback, private or link-local" in denied.data["notes"][0]
    assert server.connections == 0
    listed = f"localhost:{server.port},{server.address}"
    assert serve(env={"NAPBOX_ALLOW_HOST": listed}).sh(fetch(url)) == "hello\n"


def test_each_request_on_a_connection_is_decided_and_bad_ones_are_refused(serve, web):
    listed, other = web(), web()
    box = serve("--allow-host", listed.address)
    script = f"""{ASK}
kept = dial()
print(ask("GET {listed.url}/hello HTTP/1.1\\r\\nHost: elsewhere\\r\\nProxy-Authorization: x", kept))
print(ask("GET {other.url}/hello HTTP/1.1\\r\\nHost: {listed.address}", kept))
print(ask("GET http://{listed.address}@{other.address}/ HTTP/1.1"))
for target in ["GET /hello", "CONNECT 127.0.0.1", "CONNECT 127.1:{listed.port}", "GET ftp://{listed.address}/"]:
    print(ask(target + " HTTP/1.1"))
print(ask("GET {listed.url}/ HTTP/1.1\\r\\nX: " + "x" * 70_000))
"""
    assert box.sh(python(script)).split() == ["200", "403", "403", "400", "400", "400", "400", "431"]
    [(line, headers)] = listed.requests
    assert (line, headers["Host"], headers["Proxy-Authorization"]) == ("GET /hello", listed.address, None)
    assert other.connections == 0


def test_large_bodies_pass_whole_and_connections_are_limited_and_given_back(serve, machine, web):
    server = web()
    (machine.root / "web/large").write_bytes(bytes(30 << 20))
    box = serve("--allow-host", server.address)
    script = f"""{ASK}
import time, urllib.request
body = os.urandom(8 << 20)
assert urllib.request.urlopen("{server.url}", body).read() == body
def fill():
    held = []
    while ask("CONNECT {server.address} HTTP/1.1", proxy := dial()) == 200:
        held.append(proxy)
    return held
def fill_to_the_limit():
    for _ in range(200):
        if len(held := fill()) >= 128:
            return held
        del held
        time.sleep(0.2)
print(len(held := fill_to_the_limit()))
for proxy in held[:4]:
    proxy.sendall(b"GET /large HTTP/1.1\\r\\n\\r\\n")
    proxy.recv(1)
del held, proxy
print(len(fill_to_the_limit()))
"""
    result = box.call("bash", command=python(script))
    assert result.data["stdout"] == "128\n128\n" and "128 connections" in result.data["notes"][0], result.text


def test_servers_and_the_setup_use_the_list_unless_the_setup_is_told_otherwise(serve, cli, web):
    index, other = web(), web()
    sandbox = {"allow_hosts": [index.address], "setup": [f"{fetch(index.url + '/hello')} > got"]}
    offline = cli("exec", "--", "true", config=toml({"sandbox": sandbox | {"setup_network": "none"}}))
    assert "It ran without a network" in offline.stderr and index.connections == 0
    wrong = cli("exec", "--", "true", config=toml({"sandbox": sandbox | {"setup": [fetch(other.url)]}}))
    assert f"Hint: {other.address} is not on" in wrong.stderr

    server = scripted_server()
    config = {"sandbox": sandbox | {"read_only": [server["args"][1]]}, "mcp": {"one": server}}
    box = serve(config=toml(config))
    assert box.sh("cat got") == "hello\n"
    box.tools()
    assert box.sh('napbox-gateway call --text one__run \'{"code": "say(str(7))"}\'').strip() == "7"
    told = box.call("one__run", code=f"os.system({fetch(other.url)!r}); say('tried')")
    assert f"--allow-host {other.address}" in told.text and other.connections == 0


def test_the_workbench_installs_through_the_list_and_runs_without_it(serve, web):
    index, other = web(), web()

    def start(server):
        posture = {
            "install_env": {"UV_DEFAULT_INDEX": f"{server.url}/simple"},
            "read_only": [*map(str, python_paths())],
        }
        return serve("--allow-host", index.address, config=workbench_config(**posture))

    create(box := start(other), "app", {"main.py": "import greeting, os; print('http_proxy' in os.environ)"})
    denial = refused(box, "install_failed", "code_project_deps_install", name="app", deps=["greeting"])
    assert f"{other.address} is not on" in denial and other.connections == 0
    done(box := start(index), "code_project_deps_install", name="app", deps=["greeting"])
    assert output(box, "app", "main.py") == "hello from the index\nFalse\n"


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--allow-host", "https://example.com/"], "must be HOST or HOST:PORT"),
        (["--allow-host", "*"], 'network = "open"'),
        (["--allow-host", "example.com", "--network", "open"], "cannot go with an open network"),
        (["--allow-host", "127.0.0.1", "--http", "0", "--no-auth"], "--no-auth cannot go with"),
        (["--preview", "3000:0"], "HOST_PORT:PORT"),
    ],
)
def test_a_wrong_setting_is_refused(cli, flags, said):
    refusal = cli("serve", *flags)
    assert refusal.returncode == 2 and said in refusal.stderr


@pytest.mark.parametrize("site", ["bubblewrap", "local", "docker"], indirect=True)
def test_a_preview_shows_a_port_of_the_sandbox_and_never_wakes_it(site, serve, cli):
    box = serve("--preview", "3000", config=site.config())
    url, port = re.search(r"port 3000 is at (http://127.0.0.1:(\d+))", box.stderr).groups()

    def look():
        try:
            return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/page").read()
        except OSError:
            return None

    assert look() is None and box.status()["wakes"] == 0
    box.sh("echo inside > page")
    assert look() is None
    wait_until(lambda: "asleep" in box.stderr and "port 3000 does not answer" in box.stderr, "both causes in the log")
    box.call("bash", command="python3 -m http.server --bind 127.0.0.1 3000", background=True)
    assert wait_until(look, "the page") == b"inside\n"
    assert f"host's port {port}" in cli("exec", "--preview", f"{port}:3000", "--", "true").stderr
