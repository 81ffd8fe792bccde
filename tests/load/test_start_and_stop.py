"""`serve` at its start, its readiness, its stop and its restart; and `doctor` on the database."""

import json
import signal
import sqlite3
from contextlib import closing

import pytest

from harness import PATIENCE, require_backend, wait_until
from harness.rest import Api


@pytest.fixture(autouse=True)
def bubblewrap():
    require_backend("bubblewrap")


@pytest.mark.parametrize("transport", [[], ["--http", "0"]])
@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ('backend = "bubblewrap"\ncpus = 1', "`bubblewrap` cannot honour `cpus`"),
        ('backend = "local"\npids = 32\nlocal.confine = false', "could lift"),
        ('backend = "kubernetes"\npids = 32', "`kubernetes` cannot honour `pids`"),
        ('backend = "e2b"\nimage = "debian"', "`e2b` cannot honour `image`"),
        ('backend = "docker"\nproject = "cwd"\ndocker.host = "tcp://127.0.0.1:1"', "cannot be given `project`"),
        ('image = "debian"\nproject = "cwd"\ndocker.host = "tcp://127.0.0.1:1"', "no backend takes these settings"),
    ],
)
def test_a_setting_that_the_backend_cannot_honour_stops_serve(cli, machine, transport, settings, said):
    ran = cli("serve", *transport, config=f"[sandbox]\n{settings}")
    assert ran.returncode == 2 and said in ran.stderr and "listening" not in ran.stderr


def readiness(server):
    answer = server.send("GET", headers={"Authorization": None}, path="/readyz")
    return answer.status, answer.body.decode()


def test_a_server_is_ready_without_a_token_a_sandbox_or_a_file(http, machine):
    server = http()
    assert wait_until(lambda: readiness(server) == (200, '{"status":"ok"}')) and not machine.state_dir.exists()


def test_a_server_whose_engine_is_missing_serves_and_is_not_ready(http, machine):
    server = http("--backend", "docker")
    assert Api(server).client.get("/healthz").is_success and Api(server)["chat"].names("skills") == []
    status, body = wait_until(lambda: "backend cannot" in (answer := readiness(server))[1] and answer)
    assert status == 503 and str(machine.root) not in body
    assert server.stderr.count("not ready: no Docker engine listens") == 1


def test_a_server_is_not_ready_while_its_database_takes_no_change(http, machine):
    server = http()
    Api(server)["chat"]("PUT")
    with closing(sqlite3.connect(machine.state_dir / "napbox.db", isolation_level=None, timeout=PATIENCE)) as other:
        other.execute("BEGIN IMMEDIATE")
        wait_until(lambda: readiness(server)[0] == 503, "the server to be not ready")
    wait_until(lambda: readiness(server)[0] == 200, "the server to be ready")
    (machine.state_dir / "napbox.db").unlink()
    wait_until(lambda: "the store cannot" in readiness(server)[1], "the server to miss its database")


@pytest.mark.parametrize(("timeout", "finishes"), [("1h", True), ("1ms", False)])
def test_calls_get_the_configured_time_after_sigterm(http, machine, timeout, finishes):
    server = http(config=f'http.shutdown_timeout = "{timeout}"')
    # Longer than the default. The sleep is the call's work, and nothing waits by it.
    command = f"touch began; sleep {6 if finishes else 900}; echo finished"
    call = server.raw().start_call("bash", command=command, timeout_ms=1_000_000)
    wait_until((machine.workspace_dir / "workdir/began").exists, "the call to begin")
    server.process.send_signal(signal.SIGTERM)
    result = call.last()["result"]
    assert ("finished\n" in result["content"][0]["text"], result.get("isError", False)) == (finishes, not finishes)
    assert server.process.wait(PATIENCE) == 0


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize(
    ("tool", "arguments"),
    [("job", {"action": "list"}), ("bash", {"command": "sleep 900", "background": True})],
)
def test_after_a_restart_the_model_is_told_once_that_its_jobs_ended(http, cli, ending, tool, arguments):
    first = http()
    assert first.raw().call("bash", command="sleep 900", background=True)["structuredContent"]["running"]
    first.stop(ending)
    # Neither a program's command nor its look at the status takes the notice.
    assert cli("exec", "--", "true").returncode == 0
    box = http().connect()
    box.status()
    assert "napbox was restarted" in box.call(tool, arguments).text
    assert "restarted" not in box.call("bash", command="true").text


def test_nothing_is_told_of_jobs_that_had_ended_or_that_run_in_another_process(serve):
    first = serve()
    job = first.call("bash", command="sleep 900", background=True).data["job_id"]
    assert "restarted" not in serve().call("job", action="list").text
    first.call("job", action="kill", job_id=job)
    first.close()
    assert "restarted" not in serve().call("bash", command="true").text


@pytest.mark.parametrize("damage", ["header", "page", "format"])
def test_doctor_finds_a_database_that_cannot_be_used(cli, machine, damage):
    assert cli("exec", "--", "true").returncode == 0
    assert json.loads(cli("doctor", "--json").stdout)["database"] == {"usable": True, "problem": None}
    path = machine.state_dir / "napbox.db"
    with closing(sqlite3.connect(path)) as database:
        # A table that doctor has no other reason to read.
        (page,) = database.execute("SELECT rootpage FROM sqlite_schema WHERE name = 'usage'").fetchone()
        database.execute("PRAGMA user_version = 99" if damage == "format" else "SELECT 1")
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    if damage != "format":
        with path.open("r+b") as file:
            file.seek(0 if damage == "header" else (page - 1) * 4096)
            file.write(b"\xff" * 4096)
    ran = cli("doctor")
    assert ran.returncode == 1 and "database: does not work" in ran.stdout
    assert ("upgrade napbox" if damage == "format" else "restore a backup") in ran.stdout
