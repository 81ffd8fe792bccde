"""Forks. What every backend promises of them is in the contract suite."""

import io
import json
import tarfile

import pytest

from harness.history import bytes_in, is_stored, tree_of
from harness.rest import Api, skill_archive


def test_a_fork_has_the_skills_servers_offloads_and_settings_of_that_moment(http, machine):
    api = Api(http())
    chat = api["chat"]

    def move_to(moment):
        chat(
            "PUT",
            json={
                "owner": moment,
                "labels": {"at": moment},
                "env": {"AT": moment},
                "secrets": {"KEY": f"key-{moment}"},
            },
        )
        chat("PUT", f"mcps/{moment}", json={"command": "true"})
        chat("POST", "skills", content=skill_archive("added", {"part": moment}))
        offload = chat("POST", "sessions/s/context", json={"messages": [{"at": moment}]})["path"]
        chat.sh(f"echo {moment} > file")
        return chat("GET", "checkpoints")["checkpoints"][0]["id"], offload

    then, offload = move_to("then")
    move_to("now")
    chat("PUT", "mcps/hosted", json={"url": "http://127.0.0.1:9/mcp", "headers": {"Authorization": "host-key"}})
    assert chat("POST", "fork", json={"id": "past", "checkpoint": then})["state"] == "asleep"
    past = api["past"]
    assert past("GET", "settings") == {
        "owner": "then",
        "labels": {"at": "then"},
        "env": {"AT": "then"},
        "secret_names": [],
    }
    assert past.names("mcps") == ["then"] and past.download("skills/added/part") == b"then"
    offload = past("POST", "sessions/s/context", json={"messages": [{"at": "fork"}]})["path"]
    assert past("GET")["wakes"] == 0
    assert past.sh(f"echo $AT; cat file {offload}") == 'then\nthen\n{"at":"then"}\n{"at":"fork"}\n'

    chat("POST", "fork", json={"id": "trusted", "secrets": True})
    assert api["trusted"]("GET", "settings")["secret_names"] == ["KEY"]
    assert api["trusted"].names("mcps") == ["hosted", "now", "then"]
    for secret in [b"key-then", b"key-now", b"host-key"]:
        assert not is_stored(machine.state_dir / "history", secret)


def test_a_fork_takes_little_room_and_is_read_asleep(http, machine):
    api = Api(http())
    chat, fork = api["chat"], api["fork"]
    chat.sh(
        "mkdir -p data/in; for n in $(seq 2000); do echo $n > data/in/$n; done; head -c 5M /dev/urandom > data/large"
    )
    chat.sh("ln -s data/in link; ln -s /etc out; echo home > ~/file; touch -d @1000000000 data/in/7; sleep 0.1")
    chat("POST", "checkpoints")
    size = bytes_in(machine.state_dir / "history") + bytes_in(machine.state_dir / "workspaces")
    chat("POST", "fork", json={"id": "fork"})
    assert bytes_in(machine.state_dir / "history") + bytes_in(machine.state_dir / "workspaces") - size < 100_000
    whole = tree_of(machine.state_dir / "workspaces/chat/workdir")
    chat("DELETE")

    fork("PUT", "files/data/in/1", content="replaced")
    fork("PUT", "files/data/added", content="added")
    assert [fork.download(path) for path in ["link/7", "link/1"]] == [b"7\n", b"replaced"]
    assert [entry["path"] for entry in fork("GET", "files/data")["entries"]] == ["data/added", "data/in", "data/large"]
    page = fork("GET", "files/data/in?limit=1500")
    rest = fork("GET", "files/data/in", params={"cursor": page["next_cursor"]})
    assert len({entry["path"] for entry in page["entries"] + rest["entries"]}) == 2000 and rest["next_cursor"] is None
    assert fork.refusal("GET", "files/absent")[0] == 404
    assert "42" in fork.ask("tools/call", name="read", arguments={"file_path": "data/in/42"})["content"][0]["text"]
    with tarfile.open(fileobj=io.BytesIO(fork.send("GET", "export").content)) as archive:
        assert [archive.extractfile(name).read() for name in ["workdir/data/added", "home/file"]] == [
            b"added",
            b"home\n",
        ]
    fork("POST", "fork", json={"id": "second"})
    fork("DELETE", "checkpoints")
    assert fork("GET")["wakes"] == 0 and bytes_in(machine.state_dir / "workspaces/fork") < 1000

    for name in ["fork", "second"]:
        assert api[name].sh("stat -c %Y data/in/7; cat ~/file") == "1000000000\nhome\n"
        laid_out = tree_of(machine.state_dir / f"workspaces/{name}/workdir")
        assert [laid_out.pop(path)[1] for path in ["data/added", "data/in/1"]] == [b"added", b"replaced"]
        assert laid_out == {path: entry for path, entry in whole.items() if path != "data/in/1"}


@pytest.mark.parametrize(
    ("method", "path", "status"), [("DELETE", "dir/file", 200), ("PUT", "dir", 409), ("GET", "out/x", 400)]
)
def test_what_the_history_cannot_answer_is_answered_as_for_any_workspace(http, method, path, status):
    api = Api(http())
    api["chat"].sh("mkdir dir; touch dir/file dir/other; ln -s /etc out")
    api["chat"]("POST", "fork", json={"id": "fork"})
    assert api["fork"].send(method, f"files/{path}").status_code == status
    assert api["fork"].sh("ls dir") == ("other\n" if method == "DELETE" else "file\nother\n")


def test_a_fork_is_complete_or_refused(http):
    api = Api(http(config="[history]\nmax_file_size = 1000\n"))
    chat = api["chat"]
    chat.sh("yes 1 | head -c 2000 > large")
    chat.sh("yes 2 | head -c 2000 > large")
    chat.sh("touch later")
    assert "lacks large (over" in chat.refusal("POST", "fork", json={"id": "fork", "checkpoint": "1"})[1]
    for body, status in [({"id": "chat"}, 409), ({"id": "a/b"}, 400), ({"id": "fork", "checkpoint": "9"}, 404)]:
        assert chat.refusal("POST", "fork", json=body)[0] == status
    assert api["nobody"].refusal("POST", "fork", json={"id": "fork"})[0] == 404 and api.workspaces() == ["chat"]
    chat("POST", "fork", json={"id": "fork", "checkpoint": "2"})
    assert api["fork"].sh("ls; uniq large") == "large\n2\n"


def test_the_command_line_forks_and_the_setup_is_not_repeated(cli):
    config = '[sandbox]\nsetup = ["echo once >> setups"]\n'
    for number in (1, 2):
        cli("exec", "--", "sh", "-c", f"echo {number} > file", config=config)
    assert cli("workspace", "fork", "past", "--at", "1", config=config).stdout == "Forked test as past.\n"
    assert "exists" in cli("workspace", "fork", "past", config=config).stderr
    (base,) = json.loads(cli("history", "--json", "--workspace", "past").stdout)
    assert (base["kind"], base["subject"]) == ("fork", "test")
    # Its files are stored data, which opens whatever the configuration.
    ran = cli(
        "exec", "--workspace", "past", "--", "cat", "file", "setups", config=config + "[history]\nenabled = false\n"
    )
    assert ran.stdout == "1\nonce\n"
