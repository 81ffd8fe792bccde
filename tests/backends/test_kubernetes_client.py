"""What the real cluster here cannot show, against a scripted API server: proxies, and a quota's conflicts."""

import json
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from shutil import which

import pytest

from harness import PATIENCE, require
from harness.hosted.peer import ALWAYS, Peer, Reply
from harness.servers import toml


def status(code, reason, message):
    return Reply(code, {"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message})


def kubeconfig(cluster, user=None):
    parts = {"cluster": cluster, "user": user or {}, "context": {"cluster": "a", "user": "a"}}
    return json.dumps({"current-context": "a"} | {f"{kind}s": [{"name": "a", kind: it}] for kind, it in parts.items()})


class ApiServer(Peer):
    def answer(self, request):
        return status(403, "Forbidden", "the script ends here")


@pytest.fixture
def api():
    made = ApiServer()
    yield made
    made.close()


@pytest.fixture
def attempt(api, machine, cli):
    def attempt(env=None, user=None, **cluster):
        file = machine.scratch_file(".json")
        file.write_text(kubeconfig({"server": api.url, **cluster}, user))
        config = toml({"sandbox": {"backend": "kubernetes", "kubernetes": {"kubeconfig": str(file)}}})
        return cli("exec", "--", "true", config=config, env=env).stderr

    return attempt


def test_the_files_in_kubeconfig_are_merged_as_kubectl_merges_them(api, machine, cli):
    def attempt(*files):
        env = {"KUBECONFIG": ":".join(map(str, files))}
        return cli("exec", "--", "true", config=toml({"sandbox": {"backend": "kubernetes"}}), env=env).stderr

    blank, whole, broken = (machine.scratch_file(".yaml") for _ in range(3))
    blank.write_text('current-context: ""\nclusters: null\n')
    whole.write_text(kubeconfig({"server": api.url}))
    broken.write_text("users: [{name: a, user: {token: hush-hush: [")
    assert "the script ends here" in attempt(f"{blank}.missing", blank, "", whole)
    assert "no cluster is configured" in attempt(blank)
    assert "cannot read the kubeconfig" in (said := attempt(broken, whole)) and "hush" not in said


@pytest.mark.parametrize("script", ["echo $KEY >&2; exit 1", 'echo "{$KEY"', "first"])
def test_a_failing_credential_plugin_shows_no_secret_and_is_not_interactive(attempt, tmp_path, script):
    if script == "first":
        # It works while the client is built, and fails when its token is to be renewed.
        expired = json.dumps({"status": {"token": "t", "expirationTimestamp": "2020-01-01T00:00:00Z"}})
        script = f"test $(wc -l < {tmp_path}/calls) -le 3 && echo '{expired}'"
    script = f'echo "$KUBERNETES_EXEC_INFO" >> {tmp_path}/calls; {script}'
    plugin = {"command": "sh", "args": ["-c", script, "hush-argument"], "env": [{"name": "KEY", "value": "hush-hush"}]}
    said = attempt(user={"exec": plugin | {"apiVersion": "client.authentication.k8s.io/v1"}})
    assert "login has failed" in said and "hush" not in said
    assert '"interactive":false' in (tmp_path / "calls").read_text()


def test_a_certificate_that_is_too_old_is_named(attempt, tmp_path):
    require(which("openssl"), "needs openssl")
    key, request, certificate = (str(tmp_path / name) for name in ["key", "request", "certificate"])

    def openssl(*arguments):
        return subprocess.run(["openssl", *arguments], check=True, capture_output=True, text=True).stdout

    openssl("req", "-new", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=admin", "-keyout", key, "-out", request)
    openssl("x509", "-req", "-in", request, "-signkey", key, "-out", certificate)
    if "Version: 1" not in openssl("x509", "-text", "-in", certificate):
        pytest.skip("this OpenSSL makes no such certificate")
    assert "X.509 v1" in attempt(user={"client-key": key, "client-certificate": certificate})


def test_a_create_is_repeated_while_a_quota_is_in_conflict(api, attempt):
    api.inject("POST ", lambda *_: status(409, "Conflict", "the quota has been modified"), times=3)
    assert "refused to create leases: the script ends here" in attempt()
    assert len(api.seen("POST ")) == 4


def test_a_create_that_worked_behind_a_time_out_is_not_taken_for_anothers(api, attempt):
    made = {}

    def create(request, _):
        path = f"{request.path}/{request.json['metadata']['name']}"
        is_repeated, made[path] = path in made, request.json
        return status(409, "AlreadyExists", "it exists") if is_repeated else status(504, "Timeout", "it is slow")

    api.inject("POST ", create, ALWAYS)
    api.inject(
        r"GET .*/(leases|pods|persistentvolumeclaims)/",
        lambda it, go: Reply(200, made[it.path]) if it.path in made else go(),
        3,
    )
    api.inject("GET .*/persistentvolumeclaims[^/]*$", lambda *_: Reply(200, {"items": []}), ALWAYS)
    assert "refused to patch leases" in attempt() and len(made) == 3


def test_the_usual_proxy_is_not_used_for_a_cluster_on_this_machine(api, attempt):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        env = {"HTTPS_PROXY": f"http://localhost:{closed.getsockname()[1]}"}
        assert "the script ends here" in attempt(env | {"NO_PROXY": "127.0.0.1"})
        assert "NO_PROXY has an empty" in attempt(env | {"NO_PROXY": "127.0.0.1,"})


@pytest.mark.parametrize(("scheme", "greeting"), [("http://", b"CONNECT"), ("", b"CONNECT"), ("socks5://", b"\5")])
def test_a_kubeconfigs_own_proxy_is_used_whatever_no_proxy_says(api, attempt, scheme, greeting):
    def overhear(listener):
        listener.settimeout(PATIENCE)
        with listener, listener.accept()[0] as connection:
            return connection.recv(100)

    listener = socket.create_server(("127.0.0.1", 0))
    proxy = {"proxy-url": f"{scheme}127.0.0.1:{listener.getsockname()[1]}"}
    with ThreadPoolExecutor() as threads:
        heard = threads.submit(overhear, listener)
        attempt({"NO_PROXY": "127.0.0.1"}, **proxy)
    assert heard.result().startswith(greeting) and api.requests == []
