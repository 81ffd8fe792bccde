"""Files at any path of the sandbox, with the sandbox's own permissions."""

import random

import pytest

from harness.rest import Api
from harness.support import require_backend


@pytest.fixture
def chat(http, backend):
    return Api(http("--backend", backend))["chat"]


def temporary(chat):
    return chat.sh('cd "${TMPDIR:-/tmp}"; pwd -P').strip()


def test_files_outside_the_workdir_go_both_ways(chat):
    data = random.Random(1).randbytes(3 << 20)
    for top in (temporary(chat), chat.sh("cd; pwd -P").strip()):
        path = f"{top}/new/data"
        assert chat("PUT", f"files/{path}", content=b"old")["sandbox_path"] == path
        chat.sh(f"chmod 750 {path}; touch {top}/new/empty")
        assert chat("PUT", f"files/{path}", content=data)["size"] == len(data)
        assert chat.download(path) == data and chat.sh(f"stat -c '%a %s' {path}") == f"750 {len(data)}\n"
        first = chat("GET", f"files/{top}/new?limit=1")
        second = chat("GET", f"files/{top}/new", params={"cursor": first["next_cursor"]})
        assert [entry["path"] for entry in first["entries"] + second["entries"]] == [path, f"{top}/new/empty"]
        assert [chat("DELETE", f"files/{top}/new")["removed"] for _ in range(2)] == [True, False]
        assert chat.refusal("GET", f"files/{path}")[0] == 404
    assert chat.download("/usr/bin/env").startswith(b"\x7fELF")


def test_the_root_can_be_listed(http):
    require_backend("bubblewrap")
    chat = Api(http("--backend", "bubblewrap"))["chat"]
    chat("PUT")
    assert "/usr" in [entry["path"] for entry in chat("GET", "files//")["entries"]]


def test_a_token_that_only_reads_gets_nothing_of_the_home(chat):
    home = chat.sh("cd; echo hunter2 > .netrc; pwd -P").strip()
    reader = chat.with_own_token(scope="read")
    assert reader.refusal("GET", f"files/{home}/.netrc")[0] == reader.refusal("GET", f"files/{home}")[0] == 403


@pytest.mark.parametrize("where", ["workdir", "temporary"])
def test_a_mode_that_stops_a_command_stops_a_transfer(chat, where):
    top = temporary(chat) if where == "temporary" else chat.sh("pwd").strip()
    chat.sh(f"cd {top}; echo kept | tee fixed secret; mkdir shut; chmod 444 fixed; chmod 0 secret; chmod 555 shut")
    chat.sh(f"cd {top}; mkfifo pipe; ! (echo a > fixed) && ! cat secret && ! touch shut/a")
    for method, name in [("PUT", "fixed"), ("GET", "secret"), ("PUT", "shut/a"), ("PUT", "shut/in/a"), ("PUT", "shut")]:
        status, message = chat.refusal(method, f"files/{top}/{name}", content=b"new" if method == "PUT" else None)
        assert status == 409 and name in message, (method, message)
    assert chat.refusal("GET", f"files/{top}/pipe")[0] == 400
    assert chat.download(f"{top}/fixed") == b"kept\n" and chat.sh(f"ls -A {top}/shut") == ""


@pytest.mark.parametrize("where", ["workdir", "temporary"])
def test_a_failure_has_the_errno_that_a_local_file_would_give(chat, where):
    top = temporary(chat) if where == "temporary" else chat.sh("pwd").strip()
    chat.sh(f"cd {top}; touch fixed secret; mkdir folder; chmod 444 fixed; chmod 0 secret")
    for method, name, errno in [
        ("GET", "absent", "ENOENT"),
        ("GET", "secret", "EACCES"),
        ("PUT", "fixed", "EACCES"),
        ("PUT", "folder", "EISDIR"),
        ("PUT", "fixed/a", "ENOTDIR"),
        ("PUT", "fixed/a/b", "ENOTDIR"),
    ]:
        assert chat.send(method, f"files/{top}/{name}").json()["error"]["errno"] == errno, (method, name)


def test_on_local_a_deletion_outside_the_workdir_stops_where_rm_does(http):
    require_backend("local")
    chat = Api(http("--backend", "local"))["chat"]
    top = f"{temporary(chat)}/tree"
    chat.sh(f"mkdir -p {top}/shut; touch {top}/shut/a; chmod 555 {top}/shut; ! rm -rf {top}")
    assert chat.send("DELETE", f"files/{top}").json()["error"]["errno"] == "EACCES"
    chat.sh(f"chmod -R u+w {top}")
    assert chat("DELETE", f"files/{top}")["removed"]


def test_nothing_of_the_host_is_reached_that_the_sandbox_lacks(chat, machine):
    (private := machine.root / "private").mkdir()
    (private / "key").write_text("hunter2")
    link = f"{temporary(chat)}/link"
    chat.sh(f"ln -s {private} {link}")
    for path in (private / "key", f"{link}/key", machine.state_dir / "napbox.db", "/proc/self/environ"):
        assert chat.refusal("GET", f"files/{path}")[0] in (400, 404, 409)
    # A sandbox with a root of its own may make a file of that name there.
    for path in (private / "key", f"{link}/key", private / "new"):
        chat.send("PUT", f"files/{path}", content=b"changed")
        chat.send("DELETE", f"files/{path}")
    assert {file.name: file.read_text() for file in private.iterdir()} == {"key": "hunter2"}
    above = chat.sh("touch kept; dirname $PWD").strip()
    assert chat.refusal("DELETE", f"files/{above}")[0] == 400 and chat.download("kept") == b""


def test_protected_files_stay_out_of_reach_by_any_name(http, machine, backend):
    for folder in ("app", "lib"):
        (machine.root / folder / ".vscode").mkdir(parents=True)
        (machine.root / folder / ".vscode/tasks.json").write_text("{}")
    app, lib = machine.root / "app", machine.root / "lib"
    chat = Api(http("--backend", backend, "--project", app, "--writable", lib))["chat"]
    top = temporary(chat)
    chat.sh(f"ln -s {app} {lib} {top}")
    for folder in (lib, f"{top}/lib", f"{top}/app"):
        chat("PUT", f"files/{folder}/plain", content=b"plain")
        for method, name in [("PUT", ".vscode/tasks.json"), ("DELETE", ".vscode")]:
            status, message = chat.refusal(method, f"files/{folder}/{name}")
            assert status == 400 and "protected" in message
    assert chat.refusal("DELETE", f"files/{lib}")[0] == chat.refusal("DELETE", f"files/{machine.root}")[0] == 400
    for folder in (app, lib):
        assert ((folder / "plain").read_text(), (folder / ".vscode/tasks.json").read_text()) == ("plain", "{}")


def test_a_hidden_file_stays_hidden_behind_a_link(http, machine):
    require_backend("bubblewrap")
    (app := machine.root / "app").mkdir()
    (app / ".env").write_text("hunter2")
    chat = Api(http("--backend", "bubblewrap", "--project", app, config="sandbox.hide = ['.env']"))["chat"]
    chat.sh(f"ln -s {app} /tmp/app; ln -s {app}/.env /tmp/env")
    assert chat.refusal("GET", "files//tmp/env")[0] == chat.refusal("GET", "files//tmp/app/.env")[0] == 404
    assert chat.refusal("PUT", "files//tmp/app/.env")[0] == 400 and (app / ".env").read_text() == "hunter2"
