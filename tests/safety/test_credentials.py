"""Keys that the sandbox uses and never holds. Every destination is a loopback server that the test started."""

import base64
import gzip
import json
import re
import socket
import subprocess
import tarfile
import threading
from contextlib import ExitStack
from urllib.parse import quote

import pytest

from harness import wait_until
from harness.node import require_node
from harness.rest import Api
from harness.sandboxes import python, succeeds, write_file
from harness.servers import FIXTURES, mcp_config, scripted_server, toml
from harness.vault import KEY, Vault, require_clients
from harness.web import Web, make_authority, write_packages

FOUR_BACKENDS = pytest.mark.parametrize("site", ["bubblewrap", "local", "docker", "kubernetes"], indirect=True)
ENV = {"HOST_KEY": KEY}
PIP = "/usr/bin/python3 $(ls /usr/share/python-wheels/pip-*)/pip install -q --retries 0 --disable-pip-version-check"
# `get(url, headers)` gives the status and the body. `tunnel(address)` gives a TLS connection through the proxy.
CLIENT = """
import base64, http.client, os, socket, ssl, urllib.error, urllib.parse, urllib.request
KEY = os.environ.get("API_KEY")
def get(url, headers=None, data=None):
    try:
        answer = urllib.request.urlopen(urllib.request.Request(url, data, headers or {"X-Api-Key": KEY}))
    except urllib.error.HTTPError as refusal:
        answer = refusal
    return answer.status, answer.read().decode()
def plain_tunnel(address):
    proxy = urllib.parse.urlsplit(os.environ["https_proxy"])
    login = base64.b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()
    stream = socket.create_connection((proxy.hostname, proxy.port))
    stream.sendall(f"CONNECT {address} HTTP/1.1\\r\\nProxy-Authorization: Basic {login}\\r\\n\\r\\n".encode())
    head = b""
    while not head.endswith(b"\\r\\n\\r\\n"):
        head += stream.recv(1)
    return stream
def tunnel(address, name=None):
    context = ssl.create_default_context()
    context.check_hostname = False
    return context.wrap_socket(plain_tunnel(address), server_hostname=name)
def ask(stream, head):
    stream.sendall(f"{head}\\r\\nX-Api-Key: {KEY}\\r\\n\\r\\n".encode())
    (answer := http.client.HTTPResponse(stream)).begin()
    answer.read()
    return answer.status
"""


class Servers:
    def __init__(self, machine, stack):
        self.folder, self.stack = write_packages(machine.root / "web"), stack
        self.authority, self.certificate = make_authority(machine.root / "keys")
        self.vault = self.another()

    def another(self, is_secure=True):
        return self.stack.enter_context(Vault(self.folder, self.certificate if is_secure else None))

    def tables(self, value="${HOST_KEY}", hosts=(), **sandbox):
        credential = {"value": value, "hosts": [*hosts] or [self.vault.address]}
        return {"credentials": {"API_KEY": credential}, "sandbox": {"ca_file": str(self.authority), **sandbox}}


@pytest.fixture
def servers(machine):
    with ExitStack() as stack:
        yield Servers(machine, stack)


def run(box, code):
    return box.sh(python(CLIENT + code))


def request_in(text):
    return re.search(r"the request (\w+)", text)[1]


def bring_tools(site, servers):
    """The `[sandbox]` settings that put Node, Python 3.13, curl and an MCP server there, and where they then are."""
    node = require_node()
    folders = {"clients": require_clients(), "node": node.program.parents[1], "project": node.project}
    if not site.is_remote:
        return {"read_only": [str(path) for path in folders.values() if not path.is_relative_to("/usr")]}, folders

    def is_needed(entry):
        is_dead_weight = re.search(r"/(include|share|conda-meta|__pycache__|docs|man)$|\.(a|map|ts|md)$", entry.name)
        return None if is_dead_weight else entry

    with tarfile.open(servers.folder / "tools.tar", "w") as archive:
        for name, folder in folders.items():
            archive.add(folder, name, filter=is_needed)
    source = servers.stack.enter_context(Web(servers.folder))
    fetch = f"import tarfile, urllib.request as r; tarfile.open(None, 'r|', r.urlopen('{source.url}/tools.tar'))"
    settings = {"allow_hosts": [source.address], "setup": [python(f"{fetch}.extractall('/tmp/tools')")]}
    return settings, {name: f"/tmp/tools/{name}" for name in folders}


@FOUR_BACKENDS
@pytest.mark.timeout(900)
def test_real_programs_authenticate_with_a_placeholder(site, serve, cli, servers):
    vault = servers.vault
    subprocess.run(["git", "init", "-q", "--bare", "-b", "main", servers.folder / "repo.git"], check=True)
    settings, at = bring_tools(site, servers)
    gitlab = {
        "command": f"{at['node']}/bin/node",
        "args": [f"{at['project']}/node_modules/@modelcontextprotocol/server-gitlab/dist/index.js"],
        "env": {"GITLAB_PERSONAL_ACCESS_TOKEN": "${GITLAB_TOKEN}", "GITLAB_API_URL": f"{vault.url}/api/v4"},
    }
    config = site.config(**servers.tables(**settings), mcp={"gitlab": gitlab}, history={"enabled": False})
    box = serve(config=config, env=ENV | {"GITLAB_TOKEN": "made-up-gitlab-key"})

    login, node = f"https://me:$API_KEY@{vault.address}", f"PATH={at['node']}/bin:$PATH"
    commit = "git -c user.name=Me -c user.email=me@example.com commit -qm Pushed"
    urllib = f"{CLIENT}import sys; assert sys.version_info[:2] == (3, 13) and get('{vault.url}/hello')[0] == 200"
    fetch = f"fetch('{vault.url}/hello', {{headers: {{authorization: 'Bearer ' + process.env.API_KEY}}}})"
    npm = f"npm i --fetch-retries=0 --no-audit --no-update-notifier --registry {vault.url}"
    helper = "git config --global credential.helper '!f() { echo username=me; echo password=$API_KEY; }; f'"
    for command in [
        f"git clone {login}/repo.git && cd repo && head -c 3000000 /dev/urandom > big && git add . && {commit}",
        f"{helper} && git -C repo push {vault.url}/repo.git HEAD:main",
        f"{at['clients']}/bin/curl -fsS -u me:$API_KEY {vault.url}/hello",
        f"{at['clients']}/bin/curl -fsS {vault.url}/hello?key=$API_KEY",
        f"{PIP} --target by-pip --index-url {login}/simple greeting",
        f"{node} {npm} --//{vault.address}/:_authToken=$API_KEY {vault.url}/greeting.tgz",
        python(urllib).replace("/usr/bin/python3", f"{at['clients']}/bin/python3.13", 1),
        f'{node} node -e "{fetch}.then(answer => process.exit(answer.status - 200))"',
    ]:
        before = len(vault.requests)
        box.sh(command, timeout_ms=300_000)
        assert len(vault.requests) > before, command
    box.sh("ls by-pip/greeting.py node_modules/greeting/package.json")
    assert b"Pushed" in subprocess.check_output(["git", "-C", servers.folder / "repo.git", "log", "main"])

    vault.key = "made-up-gitlab-key"
    with pytest.raises(Exception, match="gitlab's GITLAB_TOKEN may not be sent") as refusal:
        box.call("gitlab__search_repositories", search="x")
    assert vault.key not in vault.heard and "reveal_secrets" in str(refusal.value)
    assert cli("approve", request_in(str(refusal.value))).returncode == 0
    assert json.loads(box.call("gitlab__search_repositories", search="x").text)["count"] == 0
    assert box.status()["wakes"] == 1


@FOUR_BACKENDS
def test_no_value_is_in_the_sandbox_its_records_or_another_server(site, http, machine, servers):
    vault, other = servers.vault, servers.another()
    values = [KEY, "made-up-literal-key", "made-up-own-key", "made-up-added-key", "made-up-password-1", "made-up-pem"]
    server = scripted_server(env={"A": "Bearer ${HOST_KEY}", "MY_TOKEN": values[1], "B": "${secret:OWN}"})
    server["env"]["DB"] = f"postgres://me:{values[4]}@db.example.com/{values[4]}"
    server["env"] |= {"COPY": values[1], "ACCOUNT": json.dumps({"private_key": f"a\n{values[5]}"})}
    tables = servers.tables(allow_hosts=[other.address])
    inline = {"args": ["-c", (FIXTURES / "scripted_server.py").read_text().replace("${", "$${"), "--at-start="]}
    config = site.config(**tables, mcp={"one": server | inline}, audit_log=str(machine.root / "audit.jsonl"))
    napbox = http(config=config, env=ENV | {"NAPBOX_LOG": "trace"})
    chat = Api(napbox)["chat"]
    chat("PUT", json={"secrets": {"OWN": values[2]}})
    chat("PUT", "mcps/two", json=scripted_server(env={"API_TOKEN": values[3]}) | inline)
    box = chat.mcp.connect()
    seen = "".join(box.call(f"{name}__run", code="say(str(os.environ))").text for name in ["one", "two"])
    assert len(set(re.findall(r"napbox_placeholder_\w+", seen))) == 7

    script = f"""
basic = {{"Authorization": "Basic " + base64.b64encode(f"me:{{KEY}}".encode()).decode()}}
echoes = [get("{vault.url}/echo"), get(f"{vault.url}/echo?key={{KEY}}", basic), get("{vault.url}/gzip")]
open("echoes", "w").write(str(echoes))
print([status for status, _ in echoes], get("{other.url}/hello")[0], get("{vault.url}/redirect?to={other.url}/a")[0])
for head in ["GET / HTTP/1.1\\r\\nHost: {other.address}", "GET {other.url}/ HTTP/1.1\\r\\nHost: {vault.address}"]:
    print(ask(tunnel("{vault.address}"), head))
print(ask(tunnel("{other.address}"), "GET / HTTP/1.1\\r\\nHost: {vault.address}"))
"""
    assert run(box, script) == "[200, 200, 200] 401 401\n403\n403\n401\n"
    assert len(other.requests) == 3 and other.heard.count("X-Api-Key: napbox_placeholder_") == 3

    everywhere = "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; grep -rah '' . ~ $TMPDIR"
    box.sh(f"found=$( ({everywhere}) 2>/dev/null | tr '\\0' ' '); printf %s \"$found\" > dump")
    places = {"the servers": seen.encode(), "the other server": other.heard.encode(), "sandbox": chat.download("dump")}
    places["the export"] = gzip.decompress(chat.send("GET", "export").content)
    places |= {str(path): path.read_bytes() for path in (machine.state_dir / "history").rglob("*") if path.is_file()}
    places |= {"the log": napbox.stderr.encode(), "the audit log": (machine.root / "audit.jsonl").read_bytes()}
    assert b"napbox_placeholder_" in places["sandbox"] and b"X-Api-Key: ****" in places["sandbox"]
    for value in values:
        forms = [value.encode(), quote(value, safe="").encode(), base64.b64encode(f"me:{value}".encode())]
        assert not [place for place, content in places.items() if any(form in content for form in forms)], value

    swaps = [line for line in map(json.loads, places["the audit log"].splitlines()) if line["event"] == "credential"]
    first = {name: swaps[0][name] for name in ["subject", "outcome", "host", "method", "path"]}
    assert first == dict(subject="API_KEY", outcome="swapped", host=vault.address, method="GET", path="/echo")
    assert [swap["path"] for swap in swaps] == ["/echo", "/echo", "/gzip", "/redirect"]


def test_a_key_goes_only_over_https_in_headers_and_the_query_and_where_all_names_agree(serve, backend, servers):
    vault, plain = servers.vault, servers.another(is_secure=False)
    named = f"localhost:{vault.port}"
    box = serve("--backend", backend, config=toml(servers.tables(hosts=[vault.address, plain.address, named])), env=ENV)
    told = box.call("bash", command=python(f"{CLIENT}print(get('{plain.url}/hello')[0])"))
    assert told.data["stdout"] == "401\n" and "over HTTPS alone" in told.text
    script = f"""
print(ask(plain_tunnel("{plain.address}"), "GET /hello HTTP/1.1\\r\\nHost: {plain.address}"))
print(get(f"{vault.url}/echo", data=KEY.encode())[1].endswith(KEY), get(f"{vault.url}/{{KEY}}")[0])
for address, name, head in [
    ("{named}", "localhost", "GET /hello HTTP/1.1\\r\\nHost: LOCALHOST.:{vault.port}"),
    ("{named}", "example.com", "GET /a HTTP/1.1\\r\\nHost: {named}"),
    ("{named}", None, "GET /a HTTP/1.1\\r\\nHost: {named}"),
    ("{vault.address}", "localhost", "GET /a HTTP/1.1\\r\\nHost: {vault.address}"),
    ("{vault.address}", None, "GET /a HTTP/1.1\\r\\nHost: 127.0.0.1"),
    ("{vault.address}", None, "GET /a HTTP/1.1\\r\\nHost: {vault.address}\\r\\nHost: example.com"),
    ("{vault.address}", None, "GET /a HTTP/1.0"),
    ("{vault.address}", None, "TRACE /a HTTP/1.1\\r\\nHost: {vault.address}"),
]:
    print(ask(tunnel(address, name), head), end=" ")
"""
    assert run(box, script) == "401\nTrue 404\n200 " + "403 " * 7
    assert KEY not in plain.heard and len(plain.requests) == 2
    assert [line.split("_")[0] for line, _ in vault.requests] == ["POST /echo", "GET /napbox", "GET /hello"]


def test_a_server_whose_certificate_is_not_trusted_gets_nothing(serve, servers):
    box = serve(config=toml(servers.tables() | {"sandbox": {}}), env=ENV)
    told = box.call("bash", command=python(f"{CLIENT}print(get('{servers.vault.url}/hello')[0])"))
    assert told.data["stdout"] == "502\n" and "`ca_file`" in told.text and not servers.vault.requests
    assert "PRIVATE KEY" not in box.sh("cat $SSL_CERT_FILE")


def test_streams_upgrades_and_large_bodies_pass_with_echoes_masked(serve, backend, servers):
    vault, stars = servers.vault, "*" * len(KEY)
    box = serve("--backend", backend, config=toml(servers.tables()), env=ENV)
    script = f"""
answer = urllib.request.urlopen(urllib.request.Request("{vault.url}/stream", headers={{"X-Api-Key": KEY}}))
assert answer.readline() == b"first\\n"
get("{vault.url}/hello")
print(answer.read().decode())
"""
    streaming = box.start("bash", command=python(CLIENT + script))
    wait_until(lambda: len(vault.requests) == 2 or streaming.done(), "the first line to arrive")
    vault.go_on.set()
    assert streaming.result().data["stdout"] == f"{KEY[:3]}{stars[3:]}\nlast\n\n"

    script = f"""
import concurrent.futures, hashlib
stream = tunnel("{vault.address}")
print(ask(stream, "GET /socket HTTP/1.1\\r\\nHost: {vault.address}\\r\\nConnection: Upgrade\\r\\nUpgrade: lines"))
for word in [b"one", b"two"]:
    stream.sendall(word + b"\\n")
    print(stream.recv(100).decode(), end="")
def post(size):
    body = os.urandom(size)
    return get("{vault.url}/sum", data=body)[1] == hashlib.sha256(body).hexdigest()
print(all(concurrent.futures.ThreadPoolExecutor(12).map(post, range(1, 1_200_000, 50_000))))
print(get("{vault.url}/gzip")[1].lstrip("x"), get("{vault.url}/brotli")[0])
echo = urllib.request.urlopen(urllib.request.Request("{vault.url}/echo", headers={{"X-Api-Key": KEY}}))
print(echo.headers["X-Echo"] == KEY)
"""
    assert run(box, script) == f'101\n["one", "{stars}"]\n["two", "{stars}"]\nTrue\n{stars} 502\nTrue\n'


def test_a_protocol_in_which_the_server_speaks_first_passes_to_a_named_host(serve, servers):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        threading.Thread(target=lambda: listener.accept()[0].sendall(b"220 hello"), daemon=True).start()
        box = serve(config=toml(servers.tables(hosts=[address])), env=ENV)
        assert run(box, f"print(plain_tunnel('{address}').recv(20))") == "b'220 hello'\n"


def test_the_authority_outlasts_an_emptied_temporary_folder(serve, backend, servers):
    box = serve("--backend", backend, config=toml(servers.tables()), env=ENV)
    box.sh("rm -r $TMPDIR/* && ! test -e $SSL_CERT_FILE")
    assert run(box, f"print(get('{servers.vault.url}/hello'))") == "(200, 'hello')\n"


def test_the_operators_own_proxy_is_used(serve, servers):
    with Web(servers.folder) as proxy:
        box = serve(config=toml(servers.tables()), env=ENV | {"HTTPS_PROXY": f"http://me:hunter2@{proxy.address}"})
        assert run(box, f"print(get('{servers.vault.url}/hello'))") == "(200, 'hello')\n"
        assert [line for line, _ in proxy.requests] == [f"CONNECT {servers.vault.address}"]


@pytest.mark.parametrize("site", ["bubblewrap", "local", "docker"], indirect=True)
def test_an_open_network_has_the_proxy_for_those_hosts_and_gains_nothing_else(site, serve, servers):
    vault, other = servers.vault, servers.another()
    box = serve(config=site.config(**servers.tables(network="open")), env=ENV)
    assert run(box, f"print(get('{vault.url}/hello'))") == "(200, 'hello')\n"
    is_host = site.backend != "docker"
    assert succeeds(box, python(f"{CLIENT}assert get('{other.url}/hello')[0] == 401")) == is_host
    assert KEY not in other.heard and bool(other.connections) == is_host
    if is_host:
        port = int(box.sh("echo $https_proxy").rpartition(":")[2])
        for login in ["", f"Proxy-Authorization: Basic {base64.b64encode(b'sandbox:guess').decode()}\r\n"]:
            with socket.create_connection(("127.0.0.1", port)) as neighbour:
                neighbour.sendall(f"CONNECT {vault.address} HTTP/1.1\r\n{login}\r\n".encode())
                assert neighbour.recv(12) == b"HTTP/1.1 407"
    else:
        # Its own name and address are known only in its own network.
        box.call("bash", command="python3 -m http.server 8000", background=True)
        box.sh("until (: </dev/tcp/127.0.0.1/8000); do sleep 0.05; done")
        assert run(box, "print(ask(plain_tunnel(socket.gethostname() + ':8000'), 'GET / HTTP/1.1'))") == "200\n"


def test_each_workspace_has_its_own_value_which_rotates_under_an_open_connection(http, servers):
    vault = servers.vault
    api = Api(http(config=toml(servers.tables("${secret:OWN}"))))
    get = python(f"{CLIENT}print(*get('{vault.url}/hello'))")
    assert "403 napbox: API_KEY was not sent" in (lacking := api["bob"].sh(get)) and "the secret OWN" in lacking
    api["bob"]("PUT", json={"secrets": {"OWN": "made-up-bobs-key"}})
    api["ada"]("PUT", json={"secrets": {"OWN": f"{KEY}\n"}})
    assert (api["ada"].sh(get), api["bob"].sh(get)[:3]) == ("200 hello\n", "401")

    script = f"""{CLIENT}
import time
stream = tunnel("{vault.address}")
while ask(stream, "GET /hello HTTP/1.1\\r\\nHost: {vault.address}") != 200:
    time.sleep(0.05)
"""
    before = len(vault.requests)
    waiting = api["bob"].mcp.connect().start("bash", command=python(script))
    wait_until(lambda: len(vault.requests) > before, "a first try")
    api["bob"]("PUT", json={"secrets": {"OWN": KEY}})
    assert waiting.result().data["exit_code"] == 0 and api["bob"]("GET")["wakes"] == 1


def calls(url):
    return f"{CLIENT}say(str(get({url!r}, {{'X-Api-Key': os.environ['TOKEN']}})))"


@pytest.mark.parametrize("network", ["none", "open"])
def test_one_approval_settles_a_servers_key_for_its_definition_in_all_workspaces(http, backend, servers, network):
    vault, other = servers.vault, servers.another()
    sandbox = {"backend": backend, "network": network, "ca_file": str(servers.authority), "read_only": [str(FIXTURES)]}
    sandbox |= {"allow_hosts": [other.address]} if network == "none" else {}
    entry = scripted_server(env={"TOKEN": "${HOST_KEY}"})
    api = Api(http(config=toml({"sandbox": sandbox, "mcp": {"github": entry}}), env=ENV))
    ada, bob = api["ada"].mcp.connect(), api["bob"].mcp.connect()

    told = [box.call("github__run", code=calls(f"{vault.url}/hello")).text for box in [ada, bob]]
    [request] = api.client.get("/v1/requests").json()["requests"]
    assert [*map(request_in, told)] == [request["id"]] * 2 and not vault.connections
    assert (request["kind"], request["subject"], request["workspace"]) == ("key", vault.address, "ada")
    assert f"The sandbox wants to send github's HOST_KEY to {vault.address}." in request["description"]
    api.client.post(f"/v1/requests/{request['id']}/approve").raise_for_status()
    for box in [ada, bob]:
        assert box.call("github__run", code=calls(f"{vault.url}/hello")).text == "(200, 'hello')"

    assert "may not be sent" in ada.call("github__run", code=calls(f"{other.url}/hello")).text
    assert "401" in ada.call("github__run", code=f"{CLIENT}say(str(get('{other.url}/hello', {{'A': 'b'}})))").text
    api["ada"]("PUT", "mcps/github", json=entry | {"env": entry["env"] | {"MODE": "other"}})
    assert "may not be sent" in ada.call("github__run", code=calls(f"{vault.url}/hello")).text
    assert KEY not in other.heard


def test_a_credential_names_the_hosts_for_a_server_with_its_value(serve, servers):
    tables = servers.tables(read_only=[str(FIXTURES)]) | {"mcp": {"s": scripted_server(env={"TOKEN": "${HOST_KEY}"})}}
    box = serve(config=toml(tables), env=ENV)
    assert box.call("s__run", code=calls(f"{servers.vault.url}/hello")).text == "(200, 'hello')"


def test_each_failure_hints_at_reveal_secrets_which_gives_the_value(serve):
    env = {"DB_PASSWORD": "${HOST_KEY}", "TOKEN_FILE": "keys/token", "USE_AUTH": "true"}
    entries = {"held": scripted_server(env=env), "shown": scripted_server(env=env, reveal_secrets=True)}
    box = serve(config=mcp_config(**entries), env=ENV)
    show = "say(' '.join(os.environ[name] for name in ['DB_PASSWORD', 'TOKEN_FILE', 'USE_AUTH']))"
    assert re.fullmatch(r"napbox_placeholder_\w+ keys/token true", box.call("held__run", code=show).text)
    assert box.call("shown__run", code=show).text == f"{KEY} keys/token true"
    for failure in ["reply({'content': [], 'isError': True})", "os._exit(1)"]:
        assert "`reveal_secrets` to true" in box.call("held__run", code=failure).text
        assert "reveal_secrets" not in box.call("shown__run", code=failure).text


def test_a_file_in_the_project_cannot_reveal_or_redirect_a_key_unasked(cli, serve, machine, servers):
    file, other = machine.cwd / "napbox.toml", servers.another()
    tables = servers.tables(project=".", read_only=[str(FIXTURES)])
    entry = scripted_server(env={"TOKEN": "${HOST_KEY}"})
    file.write_text(toml(tables | {"mcp": {"s": entry}}))
    approved = cli("approve", "--config", file).stdout
    assert "gets a placeholder for your variable HOST_KEY" in approved and servers.vault.address in approved
    box = serve("--config", file, env=ENV | {"OTHER_KEY": "made-up-other-key"})
    get = "print(get('{0.url}/hello')[0])".format

    def edit(server, **changed):
        box.call("write", file_path="napbox.toml", content=toml(tables | changed | {"mcp": {"s": entry | server}}))
        return box.call("s__run", code="say(str(os.environ) + str(sys.argv))").text

    assert "napbox_placeholder_" in edit({"env": {"X": "a${HOST_KEY}b"}}) and run(box, get(servers.vault)) == "200\n"
    assert "in its `command` or `cwd`" in edit({"cwd": "${HOST_KEY}"})
    assert "waits for the user's approval" in edit({"reveal_secrets": True})
    # The review and the reading for use must split a command alike.
    command = "sh -c 'echo $0 >out' $'{'OTHER_KEY} ${workspaceFolderBasename:-x}"
    write_file(machine.cwd / command.replace("workspaceFolderBasename", "cwd"))
    assert "waits for the user's approval" in edit({"command": command, "args": []})
    assert not (machine.cwd / "out").exists()
    box.sh("mkfifo pipe.env")
    assert "a pipe or a device" in edit({"env_file": "pipe.env"})
    for path in ["${HOST_KEY}", "/${UNSET:-${HOST_KEY}}/.."]:
        assert "cannot be used" in (told := edit({"env_file": path})) and KEY not in told + str(box.status())

    def name_hosts(*named):
        edit({}, credentials={"API_KEY": {"value": "${HOST_KEY}", "hosts": [it.address for it in named]}})
        return [succeeds(box, python(CLIENT + get(it))) for it in [servers.vault, other]]

    assert name_hosts(servers.vault, other) == [True, False] and not other.connections
    cli("approve", "--config", file)
    assert name_hosts(servers.vault, other) == [True, True]
    assert name_hosts(other) == [False, True] and name_hosts(other, other) == [False, True]
    assert name_hosts(servers.vault, other) == [False, True]
    for wrong in [{"value": "hunter2", "hosts": ["example.com"]}, {"value": "${HOST_KEY}", "hosts": ["https://a"]}]:
        file.write_text(toml(tables | {"credentials": {"API_KEY": wrong}}))
        assert cli("approve", "--config", file).returncode == 2


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ({"A": {"value": "x"}}, "needs `hosts`"),
        ({"A": {"hosts": ["example.com"]}}, "needs a `value`"),
        ({"A": {"value": "x", "hosts": ["*"]}}, "name each host"),
        ({"A": {"value": "x", "hosts": ["https://example.com"]}}, "HOST or HOST:PORT"),
        ({"A": {"value": "x", "host": "example.com"}}, "`value` and `hosts`"),
        ({"a-b": {"value": "x", "hosts": ["example.com"]}}, "the name of a variable"),
        ({"SET": {"value": "x", "hosts": ["example.com"]}}, "also in `sandbox.env`"),
        ({"A": {"value": "hunter2", "hosts": ["example.com"]}}, "a file that the sandbox can read"),
    ],
)
def test_a_wrong_credential_is_refused(cli, machine, table, said):
    sandbox = {"env": {"SET": "1"}, "read_only": [str(machine.root)] if "hunter2" in str(table) else []}
    refusal = cli("serve", config=toml({"credentials": table, "sandbox": sandbox}))
    assert refusal.returncode == 2 and said in refusal.stderr and "hunter2" not in refusal.stderr


def test_a_variable_that_is_not_set_is_named_at_the_start_and_at_each_use(serve, servers):
    box = serve(config=toml(servers.tables()))
    assert "needs the variable HOST_KEY" in run(box, f"print(get('{servers.vault.url}/hello'))")
    assert "needs the variable HOST_KEY" in box.stderr and not servers.vault.connections
