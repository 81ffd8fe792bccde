"""The workbench's fixed limits, each at its edge. Those of the posture are tested with their features."""

import json

import pytest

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
