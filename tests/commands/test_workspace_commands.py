"""`napbox workspace list`, `status`, `reset`, `destroy` and `prune`, and `delete_after`."""

import fcntl
import json
import threading
from contextlib import ExitStack

import pytest

from harness import wait_until, write_skill
from harness.conversation import Conversation
from harness.rest import Api, skill_archive
from harness.servers import mcp_config, scripted_server


@pytest.fixture
def workspace(cli):
    """Gives the output of a `napbox workspace` command that must succeed."""

    def run(*arguments, **options):
        result = cli("workspace", *arguments, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


def states(workspace):
    return {entry["id"]: entry["state"] for entry in json.loads(workspace("list", "--json"))}


def make(cli, name, *flags):
    assert cli("exec", "--workspace", name, *flags, "--", "touch", "file").returncode == 0


def test_commands_on_nothing_say_so_and_create_nothing(workspace, machine):
    assert "no workspaces" in workspace("list") and states(workspace) == {}
    assert json.loads(workspace("status"))["state"] == "asleep"
    assert "Nothing is kept" in workspace("reset") and "Nothing is kept" in workspace("destroy")
    assert "--older-than" in workspace("prune") and "No workspace" in workspace("prune", "--older-than", "1s")
    assert not machine.state_dir.exists()


def test_list_and_status_see_what_another_process_has_awake(workspace, http):
    api = Api(http())
    api["talks"]("PUT", json={"owner": "ada", "labels": {"plan": "free"}})
    backend = api["works"]("POST", "initialize")["backend"]
    talks, works = json.loads(workspace("list", "--json"))
    assert talks.items() >= {"id": "talks", "owner": "ada", "labels": {"plan": "free"}, "backend": None}.items()
    assert [line.split() for line in workspace("list").splitlines()] == [
        ["talks", "asleep", "-", "last", "used", talks["last_used_at"]],
        ["works", "awake", backend, "last", "used", works["last_used_at"]],
    ]
    assert json.loads(workspace("status", "--workspace", "works"))["state"] == "awake"
    status, served = json.loads(workspace("status", "--workspace", "talks")), api["talks"]("GET")
    # Only an HTTP server has default limits.
    assert {key for key in status | served if status[key] != served[key]} == {"limits", "enforced", "not_enforced"}
    assert status["limits"] == {}
    api["works"]("POST", "close")
    assert states(workspace) == {"talks": "asleep", "works": "asleep"}


def test_a_list_goes_past_one_page(workspace, http):
    api, names = Api(http()), [f"w{number:03}" for number in range(105)]
    for name in names:
        api[name]("PUT")
    assert list(states(workspace)) == names


@pytest.mark.parametrize("resets", ["command line", "operator", "agent"])
def test_what_a_reset_drops_and_keeps(workspace, http, tmp_path, resets):
    seeded = ["deleted", "edited", "removed"]
    for name in seeded:
        write_skill(tmp_path / "skills", name, files={"note": "seeded"})
    chat = Api(http("--skills", tmp_path / "skills", config=mcp_config(configured=scripted_server())))["test"]
    settings = chat("PUT", json={"owner": "ada", "env": {"A": "1"}, "secrets": {"KEY": "hush"}})
    agent = chat.with_own_token()
    chat("POST", "skills", content=skill_archive("added"))
    chat("DELETE", "skills/removed")
    chat("DELETE", "mcps/configured")
    chat("PUT", "mcps/inside", json=scripted_server())
    chat("PUT", "mcps/outside", json=scripted_server(location="host"))
    chat("PUT", "files/upload", content=b"upload\n")
    offloads = [
        chat("POST", "sessions/s/context", json={"messages": [{"text": "hello"}]})["path"],
        chat("POST", "sessions/s/tool-results", json={"id": "a", "content": "result"})["path"],
    ]
    chat.sh("rm -r skills/deleted; echo edited > skills/edited/note; mkdir skills/made data")
    chat.sh("sed s/added/made/ skills/added/SKILL.md > skills/made/SKILL.md; echo work > data/a; echo home > ~/a")
    assert chat.names("skills") == ["added", "edited", "made"]

    for _ in range(2):
        if resets == "command line":
            chat("POST", "close")
            assert workspace("reset") == "Reset test.\n"
        else:
            assert (agent if resets == "agent" else chat)("POST", "reset")["state"] == "asleep"
    assert agent.names("skills") == seeded and chat("GET", "settings") == settings
    assert chat.names("mcps") == ["configured"] + ["outside"] * (resets == "agent")
    assert [chat.refusal("GET", f"files/{path}")[0] for path in offloads] == [404, 404]
    assert chat.sh("cat upload data/a ~/a skills/edited/note") == "upload\nwork\nhome\nseeded"
    assert chat.sh("ls skills").split() == seeded


def test_a_reset_is_announced(raw, era, tmp_path):
    write_skill(tmp_path / "skills", "seeded")
    config = 'toolsets = ["core", "manage"]\n' + mcp_config(one=scripted_server())
    talk = Conversation(raw("--skills", tmp_path / "skills", config=config), era)
    if talk.modern:
        talk.listen(toolsListChanged=True, promptsListChanged=True, resourcesListChanged=True)
    talk.call("remove_mcp", name="one")
    talk.call("remove_skill", name="seeded")
    lists = [f"{kind}/list_changed" for kind in ("tools", "prompts", "resources")]
    talk.until(lambda: all(map(talk.notified, lists)))
    assert talk.tool_names("one__") == talk.listed("prompts/list", "prompts") == []
    talk.notifications.clear()

    assert not talk.call("workspace_reset").get("isError")
    talk.until(lambda: all(map(talk.notified, lists)))
    assert "one__run" in talk.tool_names()
    assert [prompt["name"] for prompt in talk.listed("prompts/list", "prompts")] == ["seeded"]


def test_destroy_takes_all_of_one_workspace_and_nothing_else(workspace, cli, machine, backend, tmp_path):
    for folder in ("project", "out"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "kept").touch()
    make(cli, "other")
    flags = ["--backend", backend, "--mount", tmp_path / "out"]
    awkward = f"ln -s {tmp_path}/project link; mkdir -p a/b; touch a/b/c; chmod 0 a/b a ."
    assert cli("exec", *flags, "--", "sh", "-c", awkward).returncode == 0
    assert workspace("destroy", *flags, "--project", tmp_path / "project") == "Destroyed test.\n"
    assert not machine.workspace_dir.exists() and list(states(workspace)) == ["other"]
    assert (tmp_path / "project/kept").exists() and (tmp_path / "out/kept").exists()
    assert cli("exec", "--", "ls").stdout == ""


@pytest.mark.parametrize("verb", ["reset", "destroy"])
def test_it_is_refused_while_another_process_is_awake(workspace, cli, http, verb):
    here, there = Api(http())["test"], Api(http())["test"]
    here("POST", "skills", content=skill_archive("added"))
    sandboxes = [side("POST", "initialize")["sandbox_id"] for side in (here, there)]
    request = ("POST", "reset") if verb == "reset" else ("DELETE",)

    status, message = here.refusal(*request)
    assert status == 409 and f"cannot {verb}" in message and f"(pid {there.api.server.pid})" in message
    assert [side("GET")["sandbox_id"] for side in (here, there)] == sandboxes
    here("POST", "close")
    refused = cli("workspace", verb)
    assert (refused.returncode, refused.stderr) == (1, f"napbox: {message}\n") and there.names("skills") == ["added"]

    there("POST", "close")
    workspace(verb)
    assert there.names("skills") == [] and there.sh("ls skills 2>/dev/null; echo works") == "works\n"


def test_the_other_process_is_found_while_programs_take_and_release_locks(http, tmp_path):
    here, there = Api(http())["test"], Api(http())["test"]
    sandboxes = [side("POST", "initialize")["sandbox_id"] for side in (here, there)]
    done = threading.Event()

    def churn(files):
        while not done.is_set():
            for operation in (fcntl.LOCK_SH, fcntl.LOCK_UN):
                for file in files:
                    fcntl.flock(file, operation)

    with ExitStack() as stack:
        files = [stack.enter_context((tmp_path / f"{number}.lock").open("w")) for number in range(300)]
        churning = threading.Thread(target=churn, args=[files])
        churning.start()
        stack.callback(churning.join)
        stack.callback(done.set)
        for _ in range(6):
            status, message = here.refusal("POST", "reset")
            assert status == 409 and f"(pid {there.api.server.pid})" in message
    assert [side("GET")["sandbox_id"] for side in (here, there)] == sandboxes


def test_a_killed_process_holds_nothing_up(workspace, serve):
    box = serve()
    box.sh("true")
    box.kill()
    wait_until(lambda: states(workspace) == {"test": "asleep"}, "the lock to end")
    assert workspace("destroy") == "Destroyed test.\n"


def test_prune_destroys_the_unused_and_spares_the_awake(workspace, cli, serve, machine):
    make(cli, "old")
    box = serve("--workspace", "awake", config="workspace.delete_after = '1ms'")
    box.sh("touch file")
    month = "workspace.delete_after = '30d'"
    assert "No workspace" in workspace("prune") and "No workspace" in workspace("prune", config=month)
    assert workspace("prune", "--older-than", "1ms", config=month) == "Destroyed old.\n"
    assert states(workspace) == {"awake": "awake"} and box.sh("ls") == "file\n"
    box.close()
    assert workspace("prune", config="workspace.delete_after = '1ms'") == "Destroyed awake.\n"
    assert list(machine.state_dir.glob("workspaces/*")) == []


def test_prune_records_a_folder_that_the_database_lacks(workspace, machine):
    (machine.workspace_dir / "workdir").mkdir(parents=True)
    (machine.workspace_dir / "workdir/file").touch()
    workspace("prune", "--older-than", "1h")
    assert states(workspace) == {"test": "asleep"} and (machine.workspace_dir / "workdir/file").exists()


def test_a_server_deletes_workspaces_after_their_last_use(http, machine):
    api = Api(http(config="workspace.delete_after = '500ms'"))
    api["awake"].sh("touch file")
    api["old"]("PUT", "files/file", content=b"old")
    agent = api["old"].with_own_token()
    # Were the status a use, this would never end.
    wait_until(lambda: api["old"].send("GET").status_code == 404, "the deletion")
    wait_until(lambda: not (machine.state_dir / "workspaces/old").exists(), "its folder to go")
    assert agent.refusal("GET")[0] == 401
    assert api.workspaces() == ["awake"] and api["awake"].sh("ls") == "file\n"


def test_a_process_leaves_a_short_log_for_the_next_to_read(http, workspace, machine):
    server = http()
    for number in range(100):
        Api(server)[f"w{number}"]("PUT", json={"owner": "someone"})
    log = machine.state_dir / "napbox.db-wal"
    assert log.stat().st_size > 500_000
    server.stop()
    assert log.stat().st_size < 10_000 and len(states(workspace)) == 100


@pytest.mark.parametrize("is_destroyed", [False, True], ids=["replaced", "destroyed"])
def test_a_secret_that_is_gone_is_in_no_file(http, machine, is_destroyed):
    def is_stored():
        return any(b"hunter2" in file.read_bytes() for file in machine.state_dir.glob("napbox.db*"))

    chat = Api(http())["chat"]
    chat("PUT", json={"secrets": {"KEY": "hunter2"}})
    assert is_stored()
    chat("DELETE") if is_destroyed else chat("PUT", json={"secrets": {"KEY": "another"}})
    assert not is_stored()
