"""Skills as the Skills extension, resources and prompts present them."""

import base64
import hashlib

import pytest

from harness import write_skill

FILES = {"refs/a b#é.md": "Use {baseDir}.\r\n", "logo.bin": b"\xff\0\1"}


@pytest.fixture
def skills(tmp_path):
    write_skill(tmp_path / "skills", "pdf", "Forms.", files=FILES, frontmatter="metadata:\n  version: '1'\n  on: yes")
    return tmp_path / "skills"


@pytest.fixture
def client(raw, skills):
    client = raw("--skills", skills)
    client.initialize()
    return client


def result(client, method, **params):
    response = client.request(method, params)
    assert "result" in response, response
    return response["result"]


def refusal(client, method, **params):
    error = client.request(method, params)["error"]
    assert error["code"] in (-32602, -32002), error
    return error["message"]


def served_bytes(client, uri):
    [content] = result(client, "resources/read", uri=uri)["contents"]
    assert content["uri"] == uri
    return content["text"].encode() if "text" in content else base64.b64decode(content["blob"])


def check_manifest(client, entry):
    """Verifies the files as a host does, and returns them."""
    files = [served_bytes(client, resource["uri"]) for resource in entry["resources"]]
    for resource, data in zip(entry["resources"], files, strict=True):
        assert (resource["size"], resource["digest"]) == (len(data), f"sha256:{hashlib.sha256(data).hexdigest()}")
    return files


def test_the_manifest_matches_the_exact_bytes(client, skills, machine):
    [entry] = result(client, "skills/list")["skills"]
    assert entry == result(client, "skills/get", uri="skill://pdf/SKILL.md")["skill"]
    assert entry["frontmatter"] == {"name": "pdf", "description": "Forms.", "metadata": {"version": "1", "on": "yes"}}
    on_disk = [path.read_bytes() for path in (skills / "pdf").rglob("*") if path.is_file()]
    assert sorted(check_manifest(client, entry)) == sorted(on_disk)
    assert not machine.state_dir.exists()


def test_the_manifest_follows_an_edit_in_the_sandbox(raw, skills, backend):
    client = raw("--skills", skills, "--backend", backend)
    client.initialize()
    result(client, "skills/list")
    result(client, "tools/call", name="bash", arguments={"command": "printf new > skills/pdf/logo.bin"})
    assert b"new" in check_manifest(client, result(client, "skills/get", uri="skill://pdf/SKILL.md")["skill"])


def test_folders_list_their_direct_children(client):
    children = result(client, "resources/directory/read", uri="skill://pdf")["resources"]
    assert [(child["uri"], child.get("mimeType")) for child in children] == [
        ("skill://pdf/SKILL.md", "text/markdown"),
        ("skill://pdf/logo.bin", None),
        ("skill://pdf/refs", "inode/directory"),
    ]
    [child] = result(client, "resources/directory/read", uri="skill://pdf/refs")["resources"]
    assert child["uri"] == "skill://pdf/refs/a%20b%23%C3%A9.md"
    assert "is a file" in refusal(client, "resources/directory/read", uri="skill://pdf/SKILL.md")


def test_an_unknown_or_escaping_uri_is_the_clients_mistake(client, skills):
    (skills / "secret").write_text("hunter2")
    for path in [
        "nope/SKILL.md",
        "pdf/nope",
        "pdf/../secret",
        "pdf/%2e%2e/secret",
        "pdf/..%2Fsecret",
        "../SKILL.md",
        "",
    ]:
        for method in ("skills/get", "resources/read", "resources/directory/read"):
            assert "hunter2" not in refusal(client, method, uri=f"skill://{path}")
    assert "cursor" in refusal(client, "skills/list", cursor="made up")


def test_a_skill_that_a_host_could_not_verify_is_left_out_but_stays_readable(client, skills):
    write_skill(skills, "Upper")
    write_skill(skills, "colon", frontmatter="note: a: b")
    write_skill(skills, "many", files={str(number): "" for number in range(512)})
    assert [entry["uri"] for entry in result(client, "skills/list")["skills"]] == ["skill://pdf/SKILL.md"]
    for name, reason in [("Upper", "invalid skill name"), ("colon", "not valid YAML"), ("many", "512 files")]:
        uri = f"skill://{name}/SKILL.md"
        assert reason in refusal(client, "skills/get", uri=uri)
        assert served_bytes(client, uri) == (skills / name / "SKILL.md").read_bytes()


def test_the_list_is_paged(client, skills):
    names = [write_skill(skills, f"s{number:03}").name for number in range(150)]
    first = result(client, "skills/list")
    second = result(client, "skills/list", cursor=first["nextCursor"])
    assert [entry["frontmatter"]["name"] for entry in first["skills"] + second["skills"]] == ["pdf", *names]
    assert "nextCursor" not in second


def test_prompts_are_for_the_user_and_resources_for_the_model(serve, skills, era):
    hidden = "disable-model-invocation: true\nargument-hint: [target]"
    write_skill(skills, "deploy", body="Ship $ARGUMENTS[1] of $ARGUMENTS.", frontmatter=hidden)
    write_skill(skills, "lore", frontmatter="user-invokable: false")
    box = serve("--skills", skills, era=era)

    prompts = {prompt.name: prompt for prompt in box.run(box.client.list_prompts).prompts}
    assert list(prompts) == ["deploy", "pdf"] and prompts["deploy"].arguments[0].description == "[target]"
    assert [resource.name for resource in box.run(box.client.list_resources).resources] == ["lore", "pdf"]

    def prompt(name, arguments):
        return box.run(box.client.get_prompt, name, {"arguments": arguments}).messages[0].content.text

    assert "Ship {baseDir} of $ARGUMENTS {baseDir}." in prompt("deploy", "$ARGUMENTS {baseDir}")
    assert "Follow these steps.\n\nARGUMENTS: a.pdf" in prompt("pdf", "a.pdf")
    assert box.status()["wakes"] == 0


def test_a_skill_that_is_no_prompt_is_refused(client, skills):
    write_skill(skills, "lore", frontmatter="user-invocable: false")
    assert "user-invocable" in refusal(client, "prompts/get", name="lore")
