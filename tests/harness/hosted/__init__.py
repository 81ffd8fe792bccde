"""The peers that the hosted backends are tested against, all on loopback."""

import pytest


def on(*vendors):
    return pytest.mark.parametrize("site", vendors, indirect=True)


def failure(cli, config):
    """What a start that must fail says."""
    done = cli("exec", "--", "true", config=config)
    assert done.returncode != 0
    return done.stderr
