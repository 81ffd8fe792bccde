"""A bare MCP client on pipes, so that what is measured is the server."""

import json
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}


def peak_bytes(pid: int) -> int:
    """The most that a process has had resident."""
    return _status_bytes(pid, "VmHWM:")


def resident_bytes(pid: int) -> int:
    return _status_bytes(pid, "VmRSS:")


def _status_bytes(pid: int, name: str) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().split(name)[1].split()[0]) * 1024


def result_of(message: bytes) -> Any:
    response = json.loads(message)
    if "error" in response or response["result"].get("isError"):
        raise RuntimeError(f"a request failed: {response}")
    return response["result"]


class Peer:
    """Starts a server, shakes hands and lists its tools."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        assert self.process.stdin and self.process.stdout
        self.input, self.output = self.process.stdin, self.process.stdout
        self.set_aside: list[bytes] = []
        self.request("initialize", HELLO)
        self.send(method="notifications/initialized")
        self.tools = self.request("tools/list", {})["tools"]

    def send(self, **message: Any) -> None:
        self.input.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.input.flush()

    def request(self, method: str, params: Mapping[str, Any]) -> Any:
        self.send(id=1, method=method, params=params)
        while b'"id":1,' not in (line := self.output.readline())[:32].replace(b" ", b""):
            if not line:
                raise RuntimeError(f"the server ended during {method}")
            if b'"id"' in line[:32]:
                self.set_aside.append(line)
        return result_of(line)

    def call(self, tool: str, **arguments: Any) -> Any:
        return self.request("tools/call", {"name": tool, "arguments": arguments})

    def flood(self, tool: str, count: int, in_flight: int) -> None:
        for number in range(count + in_flight):
            if number >= in_flight:
                result_of(self.output.readline())
            if number < count:
                self.send(id=number, method="tools/call", params={"name": tool, "arguments": {"text": "hello"}})

    def gateway_pid(self) -> int:
        family = [self.process.pid]
        for pid in family:
            for thread in Path(f"/proc/{pid}/task").iterdir():
                family.extend(map(int, (thread / "children").read_text().split()))
            if Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")[1:2] == [b"link"]:
                return pid
        raise RuntimeError("no gateway is running")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.input.close()
        self.process.wait()
        self.output.close()
