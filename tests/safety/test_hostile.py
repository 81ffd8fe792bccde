"""A hostile sandbox harms only itself.

Planted links and FIFOs are in `test_skill_delivery`, a killed gateway in `test_lifecycle` and `test_sigkill`, and an
edited `napbox.toml` in `test_approval`.
"""

import re

import pytest

from harness import Box, descendants, require_backend, wait_until, write_skill
from harness.memory import peak_bytes
from harness.rest import Api
from harness.sandboxes import succeeds, write_file
from harness.servers import FIXTURES, SYSTEM_PYTHON, toml
from harness.web import Web

# Far above what a host needs, and far below what it was sent.
MEMORY_BOUND = 200 << 20


@pytest.fixture
def deceived(http, machine):
    """Gives the API of a server whose gateway is false, and has been told its manner in the workspace `bad`."""
    require_backend("bubblewrap")

    def start(manner, **sandbox):
        program = f"#!{SYSTEM_PYTHON}\n{(FIXTURES / 'false_gateway.py').read_text()}"
        sandbox |= {"backend": "bubblewrap", "gateway": str(write_file(machine.root / "gateway", program))}
        write_skill(machine.root / "skills", "greet")
        api = Api(http("--skills", machine.root / "skills", config=toml({"sandbox": sandbox})))
        api["bad"]("PUT", "files/manner", content=manner)
        return api

    return start


@pytest.mark.parametrize(
    ("manner", "said"),
    [
        ("no-hello", "not ready within"),
        ("huge-hello", "its hello is over 8 MiB"),
        ("stall", "outcome is unknown"),
        ("noise", "outcome is unknown|cannot start"),
        ("flood", "outcome is unknown|cannot start"),
        ("huge-frame", "over the link's limit"),
        ("wrong-answer", "malformed message"),
        ("deep-answer", "malformed message"),
        ("many-values", "250000 values"),
    ],
)
def test_a_false_gateway_fails_its_own_call_and_nothing_else(deceived, manner, said):
    api = deceived(manner, timeout="2s" if manner in ("no-hello", "stall", "flood") else "5m")
    result = api["bad"].ask("tools/call", name="bash", arguments={"command": "true"})
    assert result["isError"] and re.search(said, result["content"][0]["text"]), result
    assert api["bad"].names("skills") == api["good"].names("skills") == ["greet"]
    assert peak_bytes(api.server.pid) < MEMORY_BOUND
    api["bad"]("POST", "close")
    wait_until(lambda: not descendants(api.server.pid), "the false gateway to be ended")


def test_a_false_gateway_gets_no_further_than_the_allow_list(deceived, machine):
    with Web(machine.cwd) as listed, Web(machine.cwd) as other:
        bad = deceived(f"own-proxy {other.url}/", allow_hosts=[listed.address])["bad"]
        bad("POST", "initialize")
        wait_until(lambda: b"HTTP/1.1 403" in bad.send("GET", "files/answer").content, "the refusal")
        assert other.connections == 0


def test_a_skill_of_a_gigabyte_costs_the_host_little(serve, backend, machine):
    write_skill(machine.root / "skills", "greet")
    box = serve("--backend", backend, "--skills", machine.root / "skills")
    box.sh("truncate -s 1G skills/greet/SKILL.md && mkdir skills/blank && truncate -s 1G skills/blank/SKILL.md")
    assert [skill["name"] for skill in box.call("skill").data["skills"]] == ["greet"]
    assert "Follow these steps" in (opened := box.call("skill", name="greet").text) and len(opened) < 100_000
    assert peak_bytes(box.pid) < MEMORY_BOUND


def test_a_full_disk_loses_nothing_and_can_be_emptied(machine, backend):
    require_backend("bubblewrap")
    write_skill(machine.root / "skills", "greet", files={"data": "x" * 100_000})
    machine.state_dir.mkdir()
    small_disk = [
        "unshare",
        "--mount",
        "--map-root-user",
        "sh",
        "-c",
        'mount -t tmpfs -o size=40m none "$0" && exec "$@"',
    ]
    command = machine.command("serve", "--backend", backend, "--skills", machine.root / "skills")
    with Box(machine, [*small_disk, machine.state_dir, *command]) as box:
        box.call("write", file_path="kept", content="acknowledged")
        assert not succeeds(box, "head -c 50000000 /dev/zero > filler")
        for tool, arguments in [
            ("write", {"file_path": "kept", "content": "y" * 100_000}),
            ("edit", {"file_path": "kept", "old_string": "ack", "new_string": "y" * 100_000}),
            ("bash", {"command": "cat skills/greet/data"}),
        ]:
            failure = box.call(tool, arguments)
            assert failure.is_error and re.search("No space left|disk is full", failure.text), failure.text
        assert "Follow these steps" in box.call("skill", name="greet").text
        assert box.sh("cat kept; rm filler") == "acknowledged"
        assert box.sh("wc -c < skills/greet/data") == "100000\n"
        assert "panicked at" not in box.stderr
