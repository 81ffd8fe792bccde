"""Flags, variables and the TOML file: which one wins, what a value means, and what a mistake is told."""

import hashlib
import re

import pytest

from harness import CHECKOUT

UNSET = {"NAPBOX_WORKSPACE": None, "NAPBOX_STATE_DIR": None}


def write(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def workspace_folder(box, machine):
    """Wakes the workspace and gives the folder that this made."""
    before = set(machine.root.glob("**/workspaces/*/"))
    box.sh("true")
    [folder] = set(machine.root.glob("**/workspaces/*/")) - before
    return folder


def assert_refused(result, *parts):
    assert (result.returncode, result.stdout) == (2, ""), result.stderr
    for part in parts:
        assert part in result.stderr


def test_flags_beat_variables_which_beat_the_file(serve, machine):
    config = 'state_dir = "file-state"\n[workspace]\nid = "file"'
    variables = {"NAPBOX_WORKSPACE": "variable", "NAPBOX_STATE_DIR": "variable-state"}
    for flags, env, expected in [
        ([], UNSET | {"NAPBOX_WORKSPACE": ""}, "file-state/workspaces/file"),
        ([], variables, "cwd/variable-state/workspaces/variable"),
        (["--workspace", "flag"], variables, "cwd/variable-state/workspaces/flag"),
        (["--state-dir", "~/flag-state"], UNSET, "home/flag-state/workspaces/file"),
    ]:
        assert workspace_folder(serve(*flags, config=config, env=env), machine) == machine.root / expected


def test_a_list_in_a_flag_replaces_the_files(cli, machine):
    config = 'skills.paths = ["absent"]'
    assert_refused(cli("serve", config=config), "absent")
    assert cli("serve", "--skills", machine.home, config=config).returncode == 0


def test_a_list_in_a_variable_is_split_at_colons(cli, machine):
    (machine.cwd / "a").mkdir()
    assert cli("serve", env={"NAPBOX_MOUNT": f"a:ro:{machine.home}"}).returncode == 0
    assert_refused(cli("serve", env={"NAPBOX_SKILLS": "a:b"}), "NAPBOX_SKILLS", f"{machine.cwd}/b,")


def test_only_the_users_own_file_is_read_unasked(cli, machine):
    for planted in ["napbox.toml", ".napbox.toml", "napbox/napbox.toml", ".mcp.json"]:
        write(machine.cwd / planted, "planted")
    for folder in [None, "", "."]:
        assert cli("serve", env={"XDG_CONFIG_HOME": folder}).returncode == 0
    write(machine.user_config, "mine = 1")
    assert_refused(cli("serve"), str(machine.user_config))
    assert_refused(cli("serve", env={"XDG_CONFIG_HOME": None}), str(machine.user_config))
    assert_refused(cli("serve", env={"NAPBOX_CONFIG": "napbox.toml"}), f"{machine.cwd}/napbox.toml")
    assert cli("serve", config="", env={"NAPBOX_CONFIG": "napbox.toml"}).returncode == 0


@pytest.mark.parametrize(("name", "label"), [("My App (2)", "my-app-2"), ("日本", "workspace"), ("x" * 200, "x" * 32)])
def test_the_default_workspace_is_named_after_the_current_directory(serve, machine, name, label):
    (cwd := machine.root / name).mkdir()
    (link := machine.root / "link").symlink_to(cwd)
    digest = hashlib.sha256(bytes(cwd)).hexdigest()[:12]
    expected = machine.home / f".local/state/napbox/workspaces/{label}-{digest}"
    assert workspace_folder(serve(env=UNSET, cwd=link), machine) == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_saved_on_windows_reads_like_a_clean_one(serve, machine, encoding):
    text = '# café\r\n[sandbox]\r\nnetwork = "None"\r\ntimeout = "1M 30s"\r\nenv = { WORD = """caf\r\né""" }\r\n'
    box = serve("--config", write(machine.root / "windows.toml", text, encoding))
    assert box.sh('printf %s "$WORD"') == "caf\né"


def test_variables_are_filled_in_once_in_the_file(serve):
    config = '[sandbox.env]\nA = "${WORD}"\nB = "${ABSENT:-plain} $${WORD}"\nC = 3'
    assert serve(config=config, env={"WORD": "${HOME}"}).sh('echo "$A|$B|$C"') == "${HOME}|plain ${WORD}|3\n"


@pytest.mark.parametrize(
    ("written", "meant"),
    [("a", "sub/a"), ("./a/", "sub/a"), ("../a", "a"), ("~/a", "home/a"), ("${HOME}/a", "home/a"), ("~a", "sub/~a")],
)
def test_a_path_starts_at_the_file(cli, machine, written, meant):
    file = write(machine.root / "sub/napbox.toml", f'[skills]\npaths = "{written}"')
    assert_refused(cli("serve", "--config", "../sub/napbox.toml"), f"{machine.root / meant}, which does not exist")
    (machine.root / meant).mkdir()
    assert cli("serve", "--config", file).returncode == 0


@pytest.mark.parametrize(
    ("config", "line", "expected"),
    [
        ('[sandbox]\n\nnetwrok = "open"', 3, "did you mean `network`"),
        ("[sandbx]", 1, "did you mean `sandbox`"),
        ("[sandbox]\nread-only = []", 2, "did you mean `read_only`"),
        ("[sandbox.local]\nconfined = false", 2, "did you mean `confine`"),
        ('backend = "local"', 1, "`backend` under [sandbox]"),
        ('[sandbox]\nstate_dir = "s"', 2, "at the top of the file"),
        ("[skills]\nzebra = 1", 2, "the keys here are paths, materialize"),
        ('"sandbox.network" = "none"\n[sandbox]\nnetwork = "open"', 1, "is not a known key"),
        ('[mcp_servers.a]\ncommand = "a"', 1, "[mcp.NAME]"),
        ('[mcp.time]\ncomand = "time"', 2, "did you mean `command`"),
        ('[mcp.time]\nurl = "http://a.example"\noauth.client_di = "a"', 3, "did you mean `client_id`"),
        ('sandbox = "local"', 1, "`sandbox` must be a table"),
        ("[skills]\npaths = 3", 2, "must be a list"),
        ('[skills]\npaths = [\n".",\n3]', 4, "must be a string"),
        ('[skills]\npaths = [""]', 2, "is empty"),
        ("[sandbox]\nnetwork = true", 2, '"none", "open"'),
        ('[sandbox]\nbackend = "bublewrap"', 2, 'did you mean "bubblewrap"'),
        ('[sandbox]\ntimeout = "soon"', 2, '"15m"'),
        ("[sandbox]\ntimeout = 0", 2, "longer than zero"),
        ("[sandbox]\ntimeout = nan", 2, '"15m"'),
        ('[sandbox]\nenv = ["KEY=hunter2"]', 2, "must be a table"),
        ('[sandbox.env]\nKEY = "hunter2${ABSENT}"', 2, "ABSENT, which is not set"),
        ('[sandbox.env]\nKEY = "hunter2', 2, "not valid TOML"),
        ('[sandbox]\ngateway = "home"', 2, "is a folder"),
        ('[workspace]\nid = "../other"', 2, "not a valid workspace id"),
        ('mcp_configs = ["absent.json"]', 1, "absent.json, which does not exist"),
    ],
)
def test_a_mistake_in_the_file_is_told_with_its_line_and_fix(cli, machine, config, line, expected):
    file = write(machine.root / "napbox.toml", config)
    result = cli("serve", "--config", file, env=UNSET)
    assert_refused(result, f"{file}, line {line}:", expected)
    assert "hunter2" not in result.stderr


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--config", "absent.toml"], "absent.toml, which does not exist"),
        (["--config", "a"], "is a folder"),
        (["--project", "file"], "is a file"),
        (["--state-dir", "file/state"], "is a file"),
        (["--read-only", "absent"], "does not exist"),
        (["--workspace", "a/b"], "not a valid workspace id"),
        (["--network", "on"], '"none", "open"'),
        (["--mount", "a/skills"], "<workdir>/skills"),
        (["--mount", "a/data", "--mount", "b/data:ro"], "would each be <workdir>/data"),
        (["--mount", "a/data", "--mount", "a/data:ro"], "with and without"),
        (["--mount", "a/data:/data"], "write PATH or PATH:ro"),
        (["--mount", "/"], "no name"),
    ],
)
def test_a_mistake_in_a_flag_names_the_flag(cli, machine, flags, expected):
    for folder in ["a/skills", "a/data", "b/data"]:
        (machine.cwd / folder).mkdir(parents=True)
    (machine.cwd / "file").touch()
    assert_refused(cli("serve", *flags), flags[0], expected)


def test_a_broken_server_file_is_named(cli, machine):
    file = write(machine.cwd / ".mcp.json", '{\n"mcpServers": {')
    assert_refused(cli("serve", "--mcp-config", ".mcp.json"), f"{file}, line 2", "not valid JSON")


def test_the_documented_example_is_accepted(cli, machine):
    example = re.search(r"```toml\n(.*?)```", (CHECKOUT / "docs/configuration.md").read_text(), re.DOTALL)[1]
    for folder in ["skills", "out", "data", "home/src/app", "home/.nvm"]:
        (machine.root / folder).mkdir(parents=True)
    write(machine.root / ".mcp.json", '{"mcpServers": {}}')
    result = cli("serve", config=example, env={"WIKI_TOKEN": "t"})
    assert (result.returncode, result.stderr) == (0, "")
