"""The mirror of a remote sandbox's skills, which follows a journal on each side. `test_contract` has the rest."""

import shlex
from pathlib import Path

import pytest

from harness import write_skill
from harness.history import change
from harness.openings import Openings
from harness.rest import Api
from harness.rigs import docker
from harness.servers import SYSTEM_PYTHON

pytestmark = pytest.mark.parametrize("site", ["docker-volume"], indirect=True)

# A journal that cannot claim its share of inotify in this folder does without.
BLOCK_JOURNALS = "journals=$(dirname $MCP_GATEWAY_DIR)/journals && rm -r $journals && touch $journals"
# Each line of its input replaces the word in the manifest, through a map whose descriptor is closed.
MAPPER = """
import ctypes, os, sys
path, libc = "skills/greet/SKILL.md", ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
file, offset = os.open(path, os.O_RDWR), open(path, "rb").read().index(b"hello")
start = libc.mmap(None, ctypes.c_size_t(os.path.getsize(path)), 3, 1, file, ctypes.c_long(0))
os.close(file)
for line in sys.stdin:
    ctypes.memmove(start + offset, line.encode(), 5)
    open("/tmp/" + line.strip(), "w").close()
"""


@pytest.fixture(params=[True, False], ids=["history", "no-history"])
def config(request, site, tmp_path):
    write_skill(tmp_path / "skills", "greet", body="Say hello.\n")
    write_skill(tmp_path / "skills", "quiet", files={"data/file": ""})
    skills = {"paths": [str(tmp_path / "skills")], "materialize": "all"}
    return site.config(skills=skills, history={"enabled": request.param})


def greeting(box):
    return box.call("skill", name="greet").text.partition("Say ")[2][:5]


def names(box):
    return [skill["name"] for skill in box.call("skill").data["skills"]]


def test_a_request_looks_into_no_unchanged_skill_or_offload_on_either_side(site, http, serve, config, machine):
    Api(http(config=config))["test"]("POST", "sessions/old/context", json={"messages": [{"turn": 1}]})
    # Over stdio no limit on the disk is watched, which would walk the files between requests.
    box = serve(config=config)
    box.sh("true")
    assert greeting(box) == "hello"
    volumes = docker("volume", "inspect", "--format={{.Mountpoint}}", *site.volumes()).split()
    (workdir,) = (Path(volume) for volume in volumes if Path(volume, "skills").exists())
    mirror = machine.workspace_dir / "workdir"
    with (
        Openings(workdir / "skills/quiet/data") as in_sandbox,
        Openings(mirror / "skills/quiet/data") as on_host,
        Openings(mirror / ".napbox/sessions/old") as offloads,
    ):
        looks = []
        for old, new in [("hello", "howdy"), ("howdy", "aloha"), ("aloha", "salut")]:
            box.sh(f"cd sk*/greet; sed -i s/{old}/{new}/ SKILL.md")
            assert greeting(box) == new and names(box) == ["greet", "quiet"]
            looks.append(in_sandbox.happened())
        # The one walk that measures its usage may fall into a round, or between two.
        assert not all(looks) and (on_host.happened(), offloads.happened()) == (False, False)
        box.sh("echo new > $(echo sk*)/quiet/new")
        assert "new" in box.call("skill", name="quiet").text and in_sandbox.happened() and on_host.happened()


def test_writes_that_raise_no_event_in_the_skills_folder_are_served(serve, config):
    box = serve(config=config)
    box.sh("true")
    assert greeting(box) == "hello"
    job = box.call("bash", command=f"{SYSTEM_PYTHON} -c {shlex.quote(MAPPER)}", background=True).data["job_id"]
    # Only the first write to a page changes the file's times, which are trusted once they are 50 ms old.
    for word in ["first", "again", "third"]:
        box.call("job", action="input", job_id=job, text=f"{word}\n")
        box.sh(f"until test -e /tmp/{word}; do sleep 0.01; done; sleep 0.1")
        assert greeting(box) == word
    box.call("job", action="input", job_id=job, text="final\n")
    box.sh("until test -e /tmp/final; do sleep 0.01; done")
    box.call("job", action="kill", job_id=job)
    assert greeting(box) == greeting(box) == "final"

    box.sh("ln skills/greet/SKILL.md link; sed s/final/brief/ link > new; cat new > link; rm link")
    assert greeting(box) == "brief"
    box.sh("mv skills/greet outside; ln -s ../outside skills/greet")
    assert greeting(box) == "brief"
    box.sh("sed -i s/brief/there/ outside/SKILL.md")
    assert greeting(box) == "there"


def test_a_replaced_folder_and_an_overflow_of_events_leave_nothing_stale(serve, config):
    box = serve(config=config)
    box.sh("cp -r skills saved")
    assert greeting(box) == "hello"
    for word, replace in [
        ("fresh", "rm -r skills; cp -r saved skills"),
        ("moved", "mv skills old; cp -r saved skills"),
    ]:
        box.sh(replace)
        assert greeting(box) == "hello"
        box.sh(f"sed -i s/hello/{word}/ skills/greet/SKILL.md")
        assert greeting(box) == word
    flood = "for n in $(seq $(cat /proc/sys/fs/inotify/max_queued_events)); do echo > skills/greet/$((n % 2)); done"
    box.sh(f"{flood}; rm -r skills/quiet; cp -r saved/quiet skills/late; sed -i s/quiet/late/ skills/late/SKILL.md")
    assert names(box) == ["greet", "late"]


@pytest.mark.parametrize("config", [True], indirect=True)
def test_a_skill_that_was_too_large_to_mirror_is_named_when_storage_is_lost(site, serve, config):
    box = serve(config=config)
    box.sh("truncate -s 1G skills/greet/large")
    box.close()
    site.lose_files()
    assert "skills/greet (not mirrored)" in serve(config=config).call("bash", command="true").text


def test_the_status_says_when_the_gateways_history_scans(site, http):
    server = http(config=site.config())
    box, chat = server.connect(), Api(server)["test"]
    box.sh(f"touch file && {BLOCK_JOURNALS}")
    assert "history" not in box.status()
    # The history then starts a new journal.
    chat("DELETE", "checkpoints")
    change(box, "rm file")
    assert "scans for changes" in box.status()["history"]


def test_without_watches_both_sides_scan(serve, config, machine):
    machine.state_dir.mkdir(parents=True, mode=0o700)
    (machine.state_dir / "journals").touch()
    box = serve(config=config)
    box.sh("true")
    assert greeting(box) == "hello"
    # The gateway starts a new journal for a new folder.
    box.sh(f"{BLOCK_JOURNALS} && mv skills old && cp -r old skills")
    assert greeting(box) == "hello"
    box.sh("sed -i s/hello/howdy/ skills/greet/SKILL.md; rm -r skills/quiet")
    assert greeting(box) == "howdy" and names(box) == ["greet"]
