"""Modes in a workdir that is not on this host."""

import pytest

from harness.rest import Api

pytestmark = pytest.mark.parametrize("site", ["e2b", "docker-volume", "kubernetes"], indirect=True)


def test_they_hold_awake_and_asleep(site, http):
    chat = Api(http(config=site.config()))["chat"]
    chat.sh("mkdir shut; echo kept | tee fixed secret awake asleep; chmod 444 fixed; chmod 200 secret; chmod 555 shut")
    chat.sh("chmod 750 awake asleep; ln -s fixed awake-link; ln -s fixed asleep-link; ln -s loop loop")
    assert chat.refusal("GET", "files/loop")[0] == 400

    def is_denied(method, name):
        error = chat.send(method, f"files/{name}").json()["error"]
        return (error["code"], error["errno"]) == ("conflict", "EACCES") and name in error["message"]

    for state in ("awake", "asleep"):
        assert is_denied("PUT", "fixed") and is_denied("PUT", "shut/a") and is_denied("PUT", "shut/in/a")
        chat("PUT", f"files/{state}", content=b"new\n")
        chat("PUT", f"files/{state}-link", content=b"new\n")
        assert chat("GET")["state"] == state
        # This may take a wake, since the history lacks a file that the sandbox cannot read.
        assert is_denied("GET", "secret")
        chat("POST", "close")
    found = chat.sh("cat fixed awake asleep *-link; stat -c %a awake asleep; ls -A shut; chmod 755 shut")
    assert found.split() == ["kept", *["new"] * 4, "750", "750"]
