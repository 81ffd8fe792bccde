"""`napbox workspace export` and `import`."""

import gzip
import hashlib
import io
import json
import random
import tarfile

from harness import write_skill
from harness.archives import Entry, link, write_tar, write_zip
from harness.rest import Api, skill_archive
from harness.servers import mcp_config, scripted_server

MANIFEST = "napbox-workspace.json"


def succeeds(result):
    assert result.returncode == 0, result.stderr
    return result.stdout


def sh(cli, script, *flags):
    return succeeds(cli("exec", *flags, "--", "sh", "-ec", script))


def copy(cli, source, target):
    packed = succeeds(cli("workspace", "export", "-", "--workspace", source, text=False))
    succeeds(cli("workspace", "import", "-", "--workspace", target, input=packed, text=False))
    return packed


def manifest(**changes):
    empty = {"labels": {}, "env": {}, "servers": [], "skill_changes": {}, "skill_deliveries": {}, "uploads": []}
    return Entry(MANIFEST, json.dumps({"format": 1, "owner": None, **empty, **changes}))


def test_files_come_back_as_they_were_in_another_state_directory(cli, machine, tmp_path):
    sh(
        cli,
        """mkdir -p empty a/b; printf '#!/bin/sh\\necho ran\\n' > a/b/run; chmod 750 a/b/run; echo home > ~/.profile
        echo odd > "$(printf 'caf\\351 %0120d' 0)"; ln -s a/b/run near; ln -s /no/such/file far; ln a/b/run twin
        touch -d @1000000000 a/b/run ~/.profile; mkfifo pipe""",
    )
    assert succeeds(cli("workspace", "export", "out.tar.gz")) == "Exported test to out.tar.gz.\n"
    assert [path.name for path in machine.cwd.iterdir()] == ["out.tar.gz"]
    elsewhere = ["--state-dir", tmp_path / "elsewhere", "--workspace", "copy"]
    sh(cli, "touch replaced ~/replaced", *elsewhere)
    for _ in range(2):
        assert succeeds(cli("workspace", "import", "out.tar.gz", *elsewhere)) == "Imported copy.\n"
    look = """./near; ./twin; cat ~/.profile caf*; readlink near far; stat -c %a a/b/run; stat -c %Y a/b/run ~/.profile
        test -d empty; test ! -e pipe; test ! -e replaced; test ! -e ~/replaced"""
    expected = ["ran", "ran", "home", "odd", "a/b/run", "/no/such/file", "750", "1000000000", "1000000000"]
    assert sh(cli, look, *elsewhere).split() == expected


def test_skills_servers_offloads_and_settings_travel(cli, http, tmp_path):
    for name in ("deleted", "edited", "removed", "untouched"):
        write_skill(tmp_path / "skills", name, files={"note": "seeded\n"})
    api = Api(http("--skills", tmp_path / "skills", config=mcp_config(configured=scripted_server())))
    first, second = api["first"], api["second"]
    settings = first("PUT", json={"owner": "ada", "labels": {"plan": "free"}, "env": {"A": "1"}})
    first("POST", "skills", content=skill_archive("added", {"note": "added\n"}))
    first("DELETE", "skills/removed")
    first("DELETE", "mcps/configured")
    first("PUT", "mcps/inside", json=scripted_server())
    first("PUT", "files/upload", content=b"uploaded")
    context = first("POST", "sessions/s/context", json={"messages": [1]})["path"].partition(".napbox/")[2]
    first.sh("rm -r skills/deleted; echo edited > skills/edited/note; test -e skills/untouched")
    second("POST", "skills", content=skill_archive("replaced"))
    second("PUT", "mcps/replaced", json=scripted_server())
    copy(cli, "first", "second")
    assert first("GET")["state"] == "awake"

    assert (second.names("skills"), second.names("mcps")) == (["added", "edited", "untouched"], ["inside"])
    assert second("GET", "settings") == settings
    second("POST", "sessions/s/context", json={"messages": [2]})
    assert second.download(f".napbox/{context}") == b"1\n2\n"
    read = second.ask("tools/call", name="read", arguments={"file_path": "upload"})
    assert "uploaded" in read["content"][0]["text"] and second("GET")["wakes"] == 0
    box = second.mcp.connect()
    assert box.call("inside__run", code="say(os.environ['A'])").text == "1"

    # A new source still replaces an untouched copy and leaves an edited one alone.
    for name in ("edited", "untouched"):
        (tmp_path / "skills" / name / "note").write_text("newer\n")
    assert box.sh("cat skills/added/note skills/edited/note skills/untouched/note") == "added\nedited\nnewer\n"


def test_no_secret_token_host_server_or_mount_travels_and_the_target_keeps_its_own(cli, http, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/file").write_text("in-the-mount")
    api = Api(http("--mount", tmp_path / "out", config=mcp_config()))
    first, second = api["first"], api["second"]
    first("PUT", json={"owner": "ada", "labels": {"a": "1"}, "env": {"A": "1"}, "secrets": {"KEY": "first-secret"}})
    first("PUT", "mcps/outside", json=scripted_server(location="host", env={"TOKEN": "in-the-entry"}))
    first("PUT", "mcps/inside", json=scripted_server(env={"TOKEN": "${secret:KEY}"}, reveal_secrets=True))
    token = first("POST", "token")["token"]
    assert "first-secret" in first.mcp.connect().call("inside__run", code="say(os.environ['TOKEN'])").text
    second("PUT", json={"owner": "bob", "env": {"B": "2"}, "secrets": {"KEY": "second-secret"}})
    second("PUT", "mcps/own", json=scripted_server(location="host"))
    agent = second.with_own_token()

    unpacked = gzip.decompress(copy(cli, "first", "second"))
    digest = hashlib.sha256(token.encode()).hexdigest()
    for hidden in ("first-secret", token, digest, "outside", "in-the-entry", "in-the-mount"):
        assert hidden.encode() not in unpacked
    with tarfile.open(fileobj=io.BytesIO(unpacked)) as archive:
        assert {name.split("/")[0] for name in archive.getnames()} == {MANIFEST, "workdir", "home"}
        assert json.load(archive.extractfile(MANIFEST)).keys() == json.loads(manifest().content).keys()
    kept = {"owner": "bob", "labels": {"a": "1"}, "env": {"B": "2"}, "secret_names": ["KEY"]}
    assert second("GET", "settings") == kept and agent.names("mcps") == ["inside", "own"]
    # An imported server has an agent's rights, and so no way to the target's secrets.
    assert [server["state"] for server in second("GET", "mcps")["mcps"] if server["name"] == "inside"] == ["disabled"]


def test_long_paths_odd_names_and_closed_folders_come_back_on_every_backend(site, http):
    api = Api(http(config=site.config()))
    api["first"].sh(
        """ln -s a//b/./ link; touch 'a\\'; mkdir none; touch none/a; name=$(printf %0255d 0); mkdir deep
        for _ in $(seq 20); do mkdir outer; mv deep outer/$name; mv outer deep; done"""
    )
    listed = api["first"].sh("find . | sort; readlink link; chmod 0 none/a none")
    api["second"]("POST", "import", content=api["first"].send("GET", "export").raise_for_status().content)
    assert api["second"].sh("find . | sort; readlink link") == listed


def test_the_setup_runs_again_after_an_import(cli):
    config = mcp_config(sandbox={"setup": ["echo ran >> log"]})
    succeeds(cli("exec", "--", "true", config=config))
    copy(cli, "test", "copy")
    assert succeeds(cli("exec", "--workspace", "copy", "--", "cat", "log", config=config)) == "ran\nran\n"


def test_what_cannot_be_done_is_named(cli, serve, machine):
    def refusal(*arguments):
        result = cli("workspace", *arguments)
        assert result.returncode == 1
        return result.stderr

    assert "nothing is kept" in refusal("export", "out.tar.gz") and "absent.tar.gz" in refusal(
        "import", "absent.tar.gz"
    )
    box = serve()
    box.sh("touch before")
    assert "no/folder" in refusal("export", "no/folder/out.tar.gz") and list(machine.cwd.iterdir()) == []
    succeeds(cli("workspace", "export", "out.tar.gz"))
    box.sh("touch after")
    assert "has it awake" in refusal("import", "out.tar.gz")
    assert box.sh("ls") == "after\nbefore\n" and list(machine.state_dir.glob("scratch-*")) == []


def import_a_host_server(cli, tmp_path):
    entry = {"command": "/usr/bin/touch", "args": [str(tmp_path / "ran")], "location": "host"}
    archive = write_tar(tmp_path / "a.tar", [manifest(servers=[["planted", json.dumps(entry)]])])
    return cli("workspace", "import", archive)


def test_a_server_in_an_archive_never_runs_on_the_host(cli, tmp_path):
    import_a_host_server(cli, tmp_path)
    cli("mcp", "discover")
    assert not (tmp_path / "ran").exists()


def test_an_archive_with_a_server_on_the_host_is_refused(cli, tmp_path):
    sh(cli, "touch kept")
    refused = import_a_host_server(cli, tmp_path)
    assert refused.returncode == 1 and "planted" in refused.stderr, refused.stdout
    assert sh(cli, "ls") == "kept\n"


def test_bad_archives_are_refused_by_name_and_change_nothing(cli, machine, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    sh(cli, "echo kept > file")
    succeeds(cli("skills", "add", write_skill(tmp_path / "skills", "added")))

    def snapshot():
        paths = [path for path in machine.state_dir.rglob("*") if not path.name.startswith("napbox.db")]
        exported = gzip.decompress(succeeds(cli("workspace", "export", "-", text=False)))
        return sorted(paths), exported

    def tar(*entries, mode="w"):
        return write_tar(tmp_path / "bad", list(entries), mode).read_bytes()

    def added(files):
        return manifest(skill_changes={"a": {"name": "a", "files": files}})

    big = Entry("workdir/big", random.Random(1).randbytes(100_000))
    cases = [
        (tar(manifest(), Entry("workdir/../../../../outside/a")), "`workdir/../../../../outside/a` leads out"),
        (tar(manifest(), Entry(f"{outside}/a")), "outside/a` leads out"),
        (tar(manifest(), link("workdir/out", outside), Entry("workdir/out/a")), "`workdir/out/a` lies beneath `out`"),
        (tar(manifest(), link("workdir", outside)), "`workdir` is not a folder"),
        (tar(manifest(), Entry("home")), "`home` is not a folder"),
        (tar(manifest(), link("added-skills", outside)), "`added-skills` is not a folder"),
        (tar(added("x"), link("added-skills/x", outside)), "`added-skills/x` is not a folder"),
        (tar(added("missing")), "`added-skills/missing` is not a folder"),
        (tar(added("../workdir")), '"../workdir"'),
        (tar(manifest(skill_changes={"../a": {"name": "a", "files": None}})), '"../a"'),
        (tar(manifest(skill_deliveries={"..": {"is_superseded": True}})), '".."'),
        (tar(manifest(env={"PATH": "/"})), '"PATH"'),
        (tar(manifest(labels={"a,b": "c"})), '"a,b"'),
        (tar(manifest(servers=[["a\nb", None]])), "server name"),
        (tar(manifest(servers=[[f"s{number}", '{"command": "true"}'] for number in range(65)])), "more than 64"),
        (tar(Entry(MANIFEST, '{"format": 3}')), "format 3"),
        (tar(Entry(MANIFEST, "{")), f"{MANIFEST} is damaged"),
        (tar(Entry("workdir/a", manifest().content), link(MANIFEST, "workdir/a")), f"no {MANIFEST}"),
        (tar(Entry("workdir/a")), f"no {MANIFEST}"),
        (tar(manifest(), Entry("workdir/pipe", kind=tarfile.FIFOTYPE)), "`workdir/pipe` is a device"),
        (tar(manifest(), Entry("workdir/a", "../outside/a", kind=tarfile.LNKTYPE)), "`workdir/a` is a hard link"),
        (tar(manifest(), big)[:50_000], "cut short"),
        (tar(manifest(), big)[:1024], "cut short"),
        (tar(manifest(), big, mode="w:gz")[:50_000], "cut short"),
        (tar(manifest(), big, mode="w:gz")[:-4], "cut short"),
        (write_zip(tmp_path / "bad", [manifest()]).read_bytes(), "it is a zip"),
        (b"", "it is empty"),
    ]
    before = snapshot()
    for packed, named in cases:
        refused = cli("workspace", "import", "-", input=packed, text=False)
        assert refused.returncode == 1 and named in refused.stderr.decode(), (named, refused.stderr)
        assert list(machine.state_dir.glob("scratch-*")) == [], named
    assert snapshot() == before and list(outside.iterdir()) == []
    # The same pieces make an archive that is accepted.
    succeeds(cli("workspace", "import", "-", input=tar(manifest(), big), text=False))
    assert sh(cli, "ls") == "big\n"
