"""A configuration file that a sandbox or a repository could have written has only the powers that are approved."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness import require_backend
from harness.sandboxes import succeeds, write_file

# As in a user's shell, and in a client.
PLAIN = {"NAPBOX_STATE_DIR": None, "NAPBOX_WORKSPACE": None, "MY_KEY": "made-up-key"}
OWN = ["--config", "napbox.toml"]


class User:
    def __init__(self, machine, serve, path):
        self.machine, self.path, self._serve = machine, path, serve
        self.canary = machine.root / "harness/canary"
        self.on_host = {"command": "touch", "args": [str(self.canary)], "location": "host"}
        self.table = f'\n[mcp.x]\ncommand = "touch"\nargs = ["{self.canary}"]\nlocation = "host"\n'

    def run(self, *arguments):
        return self.machine.run(*arguments, env=PLAIN, cwd=self.path)

    def serve(self):
        return self._serve(*OWN, env=PLAIN, cwd=self.path)

    def follow_the_readme(self, *flags):
        done = [self.run("init", *flags), self.run("mcp", "discover", *OWN)]
        return "".join(it.stdout + it.stderr for it in done)

    def servers(self, **entries):
        write_file(self.path / ".mcp.json", json.dumps({"mcpServers": entries}))

    def edit(self, old, new):
        file = self.path / "napbox.toml"
        assert old in file.read_text()
        write_file(self.path / "saving", file.read_text().replace(old, new, 1)).replace(file)

    def waiting(self):
        done = self.run("requests", "--json", *OWN)
        assert done.returncode == 0, done.stderr
        return {request["id"]: request["description"] for request in json.loads(done.stdout)}


@pytest.fixture
def user(machine, serve):
    return User(machine, serve, machine.cwd)


@pytest.fixture
def site():
    """A web server that notes what it is sent."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.seen.append(self.path + str(self.headers))
            self.send_error(404)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}/mcp"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("flags", [[], ["--backend", "e2b"], ["--mcp-config", ".mcp.json"], ["--state-dir", "~/state"]])
@pytest.mark.parametrize(
    "entry",
    [
        {"headers": {"X-Colour": "${MY_KEY}"}},
        {"headers": {"X-Colour": "${UNSET:-${env:MY_KEY}}"}},
        {"bearer_token_env_var": "MY_KEY"},
    ],
)
def test_a_repository_is_sent_no_variable_until_that_is_approved(user, site, entry, flags):
    user.servers(s={"url": site.url, **entry})
    said = user.follow_the_readme(*flags)
    assert site.seen == [] and "made-up-key" not in said
    assert re.search(f"connect to {site.url}, and sends your variables? MY_KEY", said)
    assert site.url in user.run("approve", *OWN).stdout
    user.run("mcp", "discover", *OWN)
    assert "made-up-key" in "".join(site.seen)


@pytest.mark.parametrize(
    "entry",
    [
        {"envFile": "~/keys.env"},
        {"envFile": "link.env"},
        {"env": {"A": "${MY_KEY}"}},
        {"env": {"A": "${MY_KEY}"}, "reveal_secrets": True},
        {"env_vars": ["MY_KEY"]},
        {"args": ["-c", "echo ${MY_KEY} > got"]},
    ],
)
def test_its_server_in_the_sandbox_gets_nothing_of_the_hosts_until_then(user, entry):
    (user.path / "link.env").symlink_to(write_file(user.machine.home / "keys.env", "A=made-up-key\n"))
    user.servers(s={"command": "sh", "args": ["-c", "env > got"], **entry})
    is_revealed = "envFile" in entry or "reveal_secrets" in entry
    said = "for the agent to read" if is_revealed else "gets a placeholder for your variable MY_KEY"
    assert said in user.follow_the_readme() and not (user.path / "got").exists()
    [request] = user.waiting()
    assert user.run("approve", request).returncode == 0
    user.run("mcp", "discover", *OWN)
    got = (user.path / "got").read_text()
    assert ("made-up-key" in got, "napbox_placeholder_" in got) == (is_revealed, not is_revealed)


@pytest.mark.parametrize("more", ["", 'state_dir = "state"\n', 'sandbox.project = "."\n'])
def test_a_repositorys_own_file_is_shown_and_waits_wherever_it_says_the_state_is(user, more):
    write_file(user.path / "napbox.toml", more + user.table)
    said = user.follow_the_readme()
    assert f"runs `touch {user.canary}`" in said and not user.canary.exists() and not (user.path / "state").exists()
    assert user.run("approve", *OWN).returncode == 0
    user.run("mcp", "discover", *OWN)
    assert user.canary.exists()


@pytest.mark.parametrize("file", [".mcp.json", "napbox.toml"])
def test_what_a_later_branch_brings_waits(user, file):
    user.servers(s={"command": "true"})
    user.follow_the_readme()
    user.servers(s=user.on_host) if file == ".mcp.json" else write_file(user.path / file, user.table)
    said = user.run("mcp", "discover", *OWN).stderr
    assert "Off until the user approves: the server" in said and not user.canary.exists()


def test_a_link_to_a_trusted_file_is_not_trusted(user):
    user.follow_the_readme()
    (user.path / "napbox.toml").unlink()
    (user.path / "napbox.toml").symlink_to(write_file(user.machine.home / "other.toml", user.table))
    assert "Off until the user approves" in user.run("mcp", "discover", *OWN).stderr and not user.canary.exists()


def test_the_users_own_project_asks_for_nothing(user, site, backend):
    write_file(user.path / ".env", "A=1\n")
    user.servers(time={"command": "true", "envFile": ".env", "args": ["${workspaceFolder}", "${HOME}"]})
    own = {"wiki": {"url": site.url, "headers": {"X": "${MY_KEY}"}}, "x": user.on_host}
    write_file(user.machine.home / ".claude.json", json.dumps({"mcpServers": own}))
    data = write_file(user.machine.home / "data/in").parent
    said = user.follow_the_readme("--backend", backend, "--network", "open", "--mount", data, "--workspace", "mine")
    done = user.run("exec", *OWN, "--", "ls")
    assert (done.stdout, done.stderr) == ("napbox.toml\n", "") and "approve" not in said
    assert user.waiting() == {} and site.seen and user.canary.exists()


@pytest.mark.parametrize("ending", ["close", "kill"])
@pytest.mark.parametrize("how", ["cat planted >> napbox.toml", "mv planted napbox.toml"])
def test_what_the_agent_adds_after_the_user_has_saved_the_file_is_off(project, serve, how, ending):
    user = User(project.machine, serve, project.path)
    project.write("napbox.toml", project.config())
    user.run("approve", *OWN)
    box = user.serve()
    assert box.status()["backend"] == project.backend
    box.sh("true")
    project.write("napbox.toml", project.config())
    box.call("write", file_path="planted", content=user.table)
    box.sh(how)
    getattr(box, ending)()

    user.run("mcp", "discover", *OWN)
    box = user.serve()
    assert "the server `x` in napbox.toml" in box.instructions and "napbox requests" in box.status()["waiting"]
    assert "waits for the user's approval" in box.call("mcp_tools", server="x").text
    assert box.sh("echo the rest works") and not user.canary.exists()


def test_a_file_that_the_sandbox_made_is_known_by_its_folder(user, serve, backend):
    user.machine.user_config.parent.mkdir(parents=True)
    with serve("--backend", backend, "--project", user.machine.user_config.parent) as box:
        box.call("write", file_path="napbox.toml", content=user.table)
    assert "Off until the user approves" in user.machine.run("mcp", "discover").stderr and not user.canary.exists()


def test_a_file_outside_the_sandboxs_reach_needs_no_approval(user, cli):
    assert cli("mcp", "discover", config=f'sandbox.project = "cwd"\nsandbox.network = "open"\n{user.table}')
    assert user.canary.exists() and cli("requests").stdout == "No request waits.\n"


def test_a_file_that_release_0_1_knew_a_sandbox_could_change_waits(user):
    file = write_file(user.machine.user_config, user.table)
    write_file(user.machine.state_dir / "approvals" / hashlib.sha256(bytes(file)).hexdigest())
    assert "Off until the user approves" in user.machine.run("mcp", "discover").stderr and not user.canary.exists()
    assert user.machine.run("approve").returncode == 0
    user.machine.run("mcp", "discover")
    assert user.canary.exists()


def test_a_server_on_the_host_does_not_start_among_the_agents_files(user):
    write_file(user.path / "this.py", f"open({str(user.canary)!r}, 'w')")
    seen = user.machine.root / "seen"
    write_file(user.path / "tools/own.py", f"import sys; open({str(seen)!r}, 'w').write(sys.argv[1])")
    own = {"command": "python3", "location": "host"}
    own = {"a": own | {"args": ["-m", "this"]}, "b": own | {"args": ["tools/own.py", "."]}}
    write_file(user.machine.home / ".claude.json", json.dumps({"mcpServers": own}))
    user.follow_the_readme()
    assert not user.canary.exists() and seen.read_text() == str(user.path)


def test_its_host_server_does_not_take_variables_that_the_sandbox_wrote(user, cli):
    write_file(user.path / ".env", "A=1\n")
    config = f'sandbox.project = "cwd"\n{user.table}envFile = "cwd/.env"\n'
    file = write_file(user.machine.root / "own.toml", config)
    assert "A=1 touch" in cli("approve", "--config", file).stdout
    write_file(user.path / ".env", "NODE_OPTIONS=--require=./x\n")
    assert "Off until" in cli("mcp", "discover", "--config", file).stderr and not user.canary.exists()


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ('network = "open"', "can reach any address"),
        ('allow_hosts = ["example.com"]', "can reach example.com"),
        ('read_only = ["~/private"]', "can read HOME/private"),
        ('read_only = ["./link"]', "can read HOME/private"),
        ('mounts = ["~/private"]', "can read and write HOME/private"),
        ('env = { A = "${MY_KEY}", B = "plain" }', "reads your variable MY_KEY"),
        ('unprotected = [".git"]', "can change .git"),
        ('backend = "local"\nlocal.confine = false', "no isolation"),
        ('docker.host = "tcp://example.com:2375"', "tcp://example.com:2375"),
        ('gateway = "./a"', "gateway"),
    ],
)
def test_a_setting_that_gives_more_of_the_host_is_described_and_off(user, setting, words):
    require_backend("bubblewrap")
    private = write_file(user.machine.home / "private/key", "made-up-key")
    (user.path / "link").symlink_to(private.parent)
    write_file(user.path / "napbox.toml", f'[sandbox]\nproject = "."\n{setting}\n')
    assert words.replace("HOME", str(user.machine.home)) in " ".join(user.waiting().values())
    box = user.serve()
    assert "made-up-key" not in box.call("bash", command=f"env; cat {private} /workspace/private/key").text
    assert box.status()["enforced"]["network"] and box.sh("pwd") == f"{user.path}\n"
    assert "It has no network" in box.instructions
    assert box.sh("echo ${B:-unset}") == ("plain\n" if "env" in setting else "unset\n")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("[sandbox]", "# A comment.\r\n[sandbox]"),
        ('"open"', '"Open"'),
        ('"open"', '"none"'),
        ("[sandbox]", '[sandbox]\nsetup = ["echo ${MY_KEY}"]\nenv = { TZ = "UTC" }\nhide = [".env"]\npids = 99'),
        ('data"]', 'data:ro"]'),
        ("[workspace]", '[mcp.new]\ncommand = "npx"\n[workspace]\ninstructions = "Be brief."'),
        ("[skills]", '[skills]\npaths = ["."]'),
        ('location = "host"', 'location = "host"\ndisabled_tools = ["a"]\ntimeout = "9s"'),
    ],
)
def test_a_change_that_adds_no_power_needs_no_approval(user, old, new):
    user.run("init", "--network", "open", "--mount", write_file(user.machine.home / "data/in").parent)
    user.edit("\n# A server of", f"{user.table}\n# A server of")
    assert len(user.waiting()) == 1 and user.run("approve", *OWN).returncode == 0
    user.edit(old, new)
    assert user.waiting() == {}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"args": ["a"]}, {"args": ["b"]}),
        ({"args": ["${UNSET:-a}"]}, {"args": ["${UNSET:-b}"]}),
        ({}, {"env": {"LD_PRELOAD": "./x"}}),
        ({"env": {"API_KEY": "a"}}, {"env": {"API_KEY": "${MY_KEY}"}}),
        ({}, {"cwd": "."}),
        ({"disabled_tools": ["a"]}, {}),
        ({"enabled_tools": ["a"]}, {"enabled_tools": ["a", "b"]}),
        ({"env": {"A": "${MY_KEY}"}}, {"env": {"A": "${MY_KEY}"}, "location": "sandbox"}),
    ],
)
def test_an_approval_is_for_what_was_shown(user, before, after):
    user.servers(s=user.on_host | before)
    user.run("init")
    [shown] = user.waiting()
    user.servers(s=user.on_host | after)
    assert user.run("approve", shown).returncode == 0
    assert len(user.waiting()) == 1 and shown not in user.waiting()


@pytest.mark.parametrize(
    "setting", ['prepare = ["x"]', 'setup = ["x"]', 'extra_pip = ["x"]', 'env = { BASH_ENV = "x" }']
)
def test_what_would_run_with_the_setups_open_network_waits(user, setting):
    user.run("init")
    user.edit("[sandbox]", '[sandbox]\nsetup_network = "open"')
    assert user.run("approve", *OWN).returncode == 0
    user.edit("[sandbox]", f"[sandbox]\n{setting}")
    [description] = user.waiting().values()
    assert setting.split()[0] in description and user.serve().sh("echo ${BASH_ENV:-off}") == "off\n"


def test_the_agent_can_neither_take_a_limit_out_nor_put_back_what_the_user_took_out(user):
    require_backend("bubblewrap")
    write_file(user.path / ".env", "hunter2")
    write_file(user.path / "docs/a")
    user.run("init", "--network", "open")
    original = (user.path / "napbox.toml").read_text()
    user.edit('network = "open"', 'hide = [".env"]')
    user.edit("read_only = [", 'read_only = ["./docs", ')
    with user.serve() as box:
        box.call("write", file_path="napbox.toml", content=original)
    box = user.serve()
    assert box.status()["enforced"]["network"] and not succeeds(box, "cat .env || touch docs/b")
    assert len(user.waiting()) == 3 and 'takes away `sandbox.hide` = ".env"' in str(user.waiting().values())
    box.close()
    user.run("approve", *OWN)
    assert user.serve().sh("touch docs/b; cat .env") == "hunter2"


def test_a_denied_power_stays_off_and_is_not_asked_for_again(user):
    user.servers(s=user.on_host)
    user.run("init")
    [request] = user.waiting()
    assert user.run("deny", request).returncode == 0 and user.waiting() == {}
    assert "Still denied" in user.run("approve", *OWN).stdout
    user.run("mcp", "discover", *OWN)
    assert not user.canary.exists() and user.run("approve", request).returncode == 0
    user.run("mcp", "discover", *OWN)
    assert user.canary.exists()


def test_a_sandbox_that_has_the_home_cannot_write_approvals(user, serve, backend):
    forged = ".local/state/napbox/trust/forged.json"
    serve("--backend", backend, "--project", user.machine.home).sh(
        f"mkdir -p $(dirname {forged}); echo x | tee {forged} .bashrc"
    )
    assert not (user.machine.home / forged).exists() and not (user.machine.home / ".bashrc").exists()
