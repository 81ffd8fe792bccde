"""The pinned peers, and how each is started: in its quickest form, on loopback, and without calling home."""

import secrets
import shlex
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from pipes import StdioClient

from measure import ECHO, HERE, PYTHON, Bench
from peer import UV, Peer, from_npm, from_pypi, pip_install
from web import WebClient, free_port

# What its bootstrap installs, and then what its gateway lacks to call a tool.
AGENTSCOPE_GATEWAY_NEEDS = [
    *["certifi", "mcp>=2", "uvicorn", "fastapi", "httpx", "httpx2"],
    *["docstring_parser", "jinja2", "aiofiles", "tree_sitter", "tree_sitter_bash", "python-frontmatter"],
]


def install_agentscope(peer: Peer) -> None:
    """Also lays out what its bootstrap would, which fetches uv and ripgrep from outside the registries."""
    from_pypi(peer)
    home = peer.folder / "gateway-home"
    pip_install(home / ".venv", *AGENTSCOPE_GATEWAY_NEEDS, python=PYTHON)
    pip_install(home / ".venv", "--no-deps", f"{peer.package}=={peer.version}", python=PYTHON)
    (home / "bin").mkdir(exist_ok=True)
    for program in (UV, shutil.which("rg") or "rg"):
        shutil.copy(program, home / "bin")
    # It writes this anew at each start, but takes its absence for a failed bootstrap.
    (home / "_mcp_gateway_app.py").touch()


FASTMCP = Peer("FastMCP", "fastmcp", "4.2.10", from_pypi, "fastmcp")
PYPI_PROXY = Peer("mcp-proxy (PyPI)", "mcp-proxy", "0.13.0", from_pypi, "mcp-proxy")
NPM_PROXY = Peer("mcp-proxy (npm)", "mcp-proxy", "6.7.19", from_npm, "npm-mcp-proxy")
CONTEXTFORGE = Peer(
    "ContextForge", "mcp-contextforge-gateway", "1.0.7.post20260921", from_pypi, "mcp-contextforge-gateway"
)
CODEX = Peer("Codex", "@openai/codex", "0.177.3", from_npm, "codex")
AGENTSCOPE = Peer("AgentScope", "agentscope", "2.0.11", install_agentscope, "agentscope")
ZEROBOX = Peer("zerobox", "zerobox", "0.3.3", from_pypi, "zerobox")
ALL = [FASTMCP, PYPI_PROXY, NPM_PROXY, CONTEXTFORGE, CODEX, AGENTSCOPE, ZEROBOX]
NEVER_RUN = [
    ("AgentScope on Docker", AGENTSCOPE.version, "Not run: its image's build fetches from outside the registries"),
    ("Docker MCP Gateway, Bifrost, agentgateway", "", "Not run: native programs, from outside the registries"),
]


def on_stdio(peer: Peer, bench: Bench, arguments: list[str], variables: Mapping[str, str]) -> StdioClient:
    with peer.log() as log:
        return StdioClient([str(peer.folder / "bin/python"), *arguments], {**bench.environment, **variables}, log)


def on_http(peer: Peer, bench: Bench, program: list[str], flags: list[str], **variables: str) -> WebClient:
    port = free_port()
    command = [str(peer.folder / program[0]), *program[1:], "--host", "127.0.0.1", "--port", str(port), *flags]
    with peer.log() as log:
        return WebClient(command, bench.environment | variables, port, log)


def fastmcp(bench: Bench) -> StdioClient:
    return on_stdio(FASTMCP, bench, [str(HERE / "fastmcp_proxy.py"), *ECHO], {"FASTMCP_CHECK_FOR_UPDATES": "off"})


def pypi_proxy(bench: Bench) -> WebClient:
    return on_http(PYPI_PROXY, bench, ["bin/mcp-proxy"], ["--log-level", "ERROR", "--", *ECHO])


def npm_proxy(bench: Bench) -> WebClient:
    flags = ["--server", "stream", "--no-eventStore", "--", *ECHO]
    return on_http(NPM_PROXY, bench, ["node_modules/.bin/mcp-proxy"], flags)


def contextforge(bench: Bench) -> WebClient:
    flags = ["--stdio", shlex.join(ECHO), "--expose-streamable-http", "--logLevel", "error"]
    keys = {name: secrets.token_urlsafe(48) for name in ("JWT_SECRET_KEY", "AUTH_ENCRYPTION_SECRET")}
    program = ["bin/python", "-m", "mcpgateway.translate"]
    return on_http(CONTEXTFORGE, bench, program, flags, OTEL_ENABLE_OBSERVABILITY="false", **keys)


HTTP_PROXIES = [(CONTEXTFORGE, contextforge), (NPM_PROXY, npm_proxy), (PYPI_PROXY, pypi_proxy)]


def codex_true(bench: Bench) -> float:
    """The native program, without the launcher in Node."""
    if not (program := next(CODEX.folder.glob("node_modules/@openai/codex-*/vendor/*/bin/codex"), None)):
        raise RuntimeError(f"its package has no program for {sys.platform}")
    (home := CODEX.folder / "home").mkdir(exist_ok=True)
    settings = ["check_for_update_on_startup = false", "analytics.enabled = false", 'otel.metrics_exporter = "none"']
    (home / "config.toml").write_text("\n".join(settings))
    environment = bench.environment | {"CODEX_HOME": str(home)}
    return bench.program(str(program), "sandbox", "--", "bash", "-c", "true", environment=environment)()


def agentscope_workdir(bench: Bench, skills: int) -> Path:
    """One whose bootstrap is done."""
    if not (workdir := bench.scratch / f"agentscope-{skills}").exists():
        shutil.copytree(AGENTSCOPE.folder / "gateway-home", workdir / ".agentscope", symlinks=True)
        shutil.copy(ECHO[1], workdir)
    return workdir


def agentscope(bench: Bench, skills: int = 20) -> StdioClient:
    folders = [agentscope_workdir(bench, skills), bench.skills_folder(skills)]
    arguments = [str(HERE / "agentscope_driver.py"), *map(str, folders), PYTHON]
    return on_stdio(AGENTSCOPE, bench, arguments, {"OTEL_SDK_DISABLED": "true"})
