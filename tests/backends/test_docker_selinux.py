"""What is asked of an engine with SELinux. The real engine runs it, behind a relay that makes its `/info` list that."""

import json
import re
import socket
import socketserver
import threading
from contextlib import suppress

import pytest

from harness.rigs import DOCKER_SOCKET, docker
from harness.sites import DockerSite


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.socket(socket.AF_UNIX) as engine, suppress(OSError):
            engine.connect(str(DOCKER_SOCKET))
            answering = threading.Thread(target=self.pass_answers, args=[engine], daemon=True)
            answering.start()
            while sent := self.request.recv(1 << 16):
                if re.match(rb"GET \S*/info\b", sent):
                    body = self.server.info
                    self.request.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
                else:
                    engine.sendall(sent)
            engine.shutdown(socket.SHUT_WR)
            answering.join()

    def pass_answers(self, engine):
        with suppress(OSError):
            while answer := engine.recv(1 << 16):
                self.request.sendall(answer)
            self.request.shutdown(socket.SHUT_WR)


@pytest.fixture
def site(machine):
    return DockerSite(machine)


@pytest.fixture
def selinux_host(site, tmp_path):
    info = json.loads(docker("info", "--format={{json .}}"))
    kept = {name: info[name] for name in ("OSType", "Architecture", "MemTotal")}
    with socketserver.ThreadingUnixStreamServer(str(tmp_path / "e.sock"), Relay) as relay:
        relay.daemon_threads = True
        relay.info = json.dumps(kept | {"SecurityOptions": [*info["SecurityOptions"], "name=selinux"]}).encode()
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        yield f"unix://{tmp_path}/e.sock"
        relay.shutdown()


@pytest.mark.parametrize(
    ("has_selinux", "storage", "flags", "is_unlabelled"),
    [
        (True, "auto", [], True),
        (True, "volume", ["--project", "."], True),
        (True, "volume", [], False),
        (False, "auto", ["--project", "."], False),
    ],
)
def test_only_a_container_with_host_folders_goes_unlabelled_and_none_is_relabelled(
    site, selinux_host, serve, has_selinux, storage, flags, is_unlabelled
):
    engine = {"storage": storage} | ({"host": selinux_host} if has_selinux else {})
    box = serve(*flags, config=site.config(sandbox={"docker": engine}))
    assert box.sh("echo works > file; cat file") == "works\n"
    status = box.status()
    (container,) = json.loads(docker("inspect", status["sandbox_id"]))
    assert container["HostConfig"]["SecurityOpt"] == ["no-new-privileges"] + ["label=disable"] * is_unlabelled
    assert not container["HostConfig"]["Binds"]
    assert not any(mount["Mode"] for mount in container["Mounts"] if mount["Type"] == "bind")
    assert status["enforced"].get("selinux") is (False if is_unlabelled else None)
    assert any("SELinux" in gap for gap in status["not_enforced"]) == is_unlabelled
