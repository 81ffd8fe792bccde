"""The workbench's limits, each at its edge. Some of the posture's are tested with their features."""

import json

import pytest

from harness import wait_until
from harness.companion import MISSIONS, Agent
from harness.edges import GIB, KIB, MIB, fill, resize
from harness.sandboxes import write_file
from harness.workbench import create, done, refused, run, workbench_config

TOOL = {
    "name": "p",
    "tool_name": "t",
    "description": "A tool.",
    "run": {"entry": "m.sh"},
    "tests": [{"name": "a", "args": {}}],
    "overwrite_manifest": True,
}


@pytest.fixture
def box(serve):
    box = serve(config=workbench_config())
    create(box, "p", {"m.sh": "true"})
    return box


def test_names_pages_and_arguments(box):
    create(box, "x" * 80)
    refused(box, "invalid_argument", "code_project_create", name="x" * 81)
    assert done(box, "code_project_read", name="p", path="m.sh", max_bytes=4 << 20)["text"] == "true"
    refused(box, "invalid_argument", "code_project_read", name="p", path="m.sh", max_bytes=(4 << 20) + 1)
    # Each word counts with its NUL.
    words = ["x" * 1023] * 127
    assert run(box, "p", "m.sh", argv=[*words, "x" * 1022])["ok"]
    refused(box, "invalid_argument", "code_project_run", name="p", entry="m.sh", argv=[*words, "x" * 1023])


def test_artifacts(box):
    create(box, "q", {"m.sh": "touch $(seq -f %g.txt 21); truncate -s 64M a.bin; echo > b.bin"})
    many = run(box, "q", "m.sh", artifacts=["*.txt"])
    assert len(many["artifacts"]) == 20 and "the first 20 are kept" in many["notes"][0]
    large = run(box, "q", "m.sh", artifacts=["*.bin"])
    assert [kept["bytes"] for kept in large["artifacts"]] == [64 << 20] and "b.bin" in large["notes"][0]


def test_a_tools_definition(box):
    def schema(size):
        bare = {"type": "object", "description": ""}
        return bare | {"description": "x" * (size - len(json.dumps(bare, separators=(",", ":"))))}

    for key, most, past in [
        ("tool_name", "t" * 48, "t" * 49),
        ("input_schema", schema(16 << 10), schema((16 << 10) + 1)),
        ("tests", *([{"name": str(number), "args": {}} for number in range(count)] for count in (50, 51))),
    ]:
        assert done(box, "code_project_promote_tool", **TOOL | {key: most})["published"]
        refused(box, "invalid_manifest", "code_project_promote_tool", **TOOL | {key: past})


def test_tools_and_their_versions(box):
    for version in range(1, 12):
        assert done(box, "code_project_promote_tool", **TOOL | {"description": f"{version}."})["version"] == version
    assert done(box, "tool_foundry_call", name="t", version=2)["ok"]
    refused(box, "not_found", "tool_foundry_call", name="t", version=1)
    for number in range(99):
        done(box, "code_project_promote_tool", **TOOL | {"tool_name": f"t{number}"})
    refused(box, "quota_exceeded", "code_project_promote_tool", **TOOL | {"tool_name": "last"})


def test_the_postures_defaults(box):
    times = {"timeout_seconds": 300, "install_timeout_seconds": 600}
    sizes = {"memory_bytes": 4 * GIB, "output_bytes": 100 * KIB, "quota_bytes": 20 * GIB, "max_tool_bytes": GIB}
    counts = {"max_projects": 100, "keep_runs": 200, "max_running": 8}
    assert done(box, "workbench_status")["posture"].items() >= (times | sizes | counts).items()
    assert run(box, "p", "m.sh", timeout=300, memory_mb=4096, output_bytes=100 * KIB)["ok"]


def test_the_largest_max_output(serve, cli):
    assert "at most 2MiB" in cli("serve", config=workbench_config(max_output=2 * MIB + 1)).stderr
    box = serve(config=workbench_config(max_output=2 * MIB))
    create(box, "p", {"m.sh": f"yes x | tr -d '\\n' | head -c {2 * MIB}; yes x | tr -d '\\n' | head -c $1 >&2"})
    for size, error in (2 * MIB, "x" * (2 * MIB)), (2 * MIB + 1, "\n[1 bytes left out]\n".join(["x" * MIB] * 2)):
        result = run(box, "p", "m.sh", argv=[size])
        assert (result["stdout"] == "x" * (2 * MIB), result["stderr"] == error) == (True, True)
        assert result["truncated"] == (size > 2 * MIB)


def test_an_install_ends_at_install_timeout(serve, machine):
    programs = write_file(machine.root / "bin/uv", "#!/bin/sh\nexec sleep 600\n").parent
    config = workbench_config(install_timeout="1s", install_network="open", read_only=[str(programs)])
    box = serve(config=config, env={"PATH": f"{programs}:/usr/bin:/bin"})
    folder = create(box, "p")
    install = {"name": "p", "deps": ["six"]}
    assert "install_timeout" in refused(box, "posture", "code_project_deps_install", **install, timeout=1.001)
    for more in {}, {"timeout": 1}:
        assert box.call("code_project_deps_install", install | more).data["timed_out"]
        wait_until(lambda: not box.descendants(), "the installer to be killed")
    assert not list(folder.iterdir())


def test_a_snapshot_and_a_filled_in_template(serve):
    box = serve(config=workbench_config(max_tool_size=1000))
    folder = create(box, "p", {"m.sh": "wc -c"})
    schema = {"type": "object", "properties": {"word": {"type": "string"}, "block": {"type": "string"}}}
    tool = TOOL | {"input_schema": schema, "run": {"entry": "m.sh", "argv": ["{word}"], "stdin": "{block}" * 1024}}
    resize(folder / "data", 1001 - len("wc -c"))
    refused(box, "quota_exceeded", "code_project_promote_tool", **tool)
    resize(folder / "data", 1000 - len("wc -c"))
    done(box, "code_project_promote_tool", **tool)
    block = "x" * (64 * KIB - 1)
    assert done(box, "custom_t", word="x" * 1024, block=block)["stdout"] == f"{64 * MIB - 1024}\n"
    assert "shorten them" in refused(box, "invalid_argument", "custom_t", word="x" * 1025, block=block)


def test_the_files_of_an_export_and_those_that_a_watcher_looks_through(serve):
    agent = Agent(box := serve(config=MISSIONS))
    fill(folder := create(box, "p"), 100_000)

    def export(code):
        """To where no file can go, so that it ends once they are counted."""
        return refused(box, code, "code_project_export", name="p", workspace_path=".napbox/no")

    assert "stopped after 0 of 100000 files" in export("invalid_argument")
    assert agent.watch("add", project="p", patterns=["7"])["watcher"]["files"] == 1
    (folder / "more").touch()
    assert "at most 100000 files" in export("quota_exceeded")
    assert "100000 in all" in agent.refusal("watch", "add", project="p", patterns=["8"])
