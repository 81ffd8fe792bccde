"""A client's side of MCP tasks, in the form of its era."""

from collections.abc import Callable
from typing import Any

from .conversation import EVERY_CAPABILITY, Conversation
from .eras import META, modern_meta
from .http import HttpServer
from .raw import RawClient
from .support import wait_until

WITH_TASKS = EVERY_CAPABILITY | {"extensions": {META + "tasks": {}}}
RELATED = META + "related-task"


class Tasks:
    """`request` gives the whole response to a method and its parameters."""

    def __init__(self, request: Callable[..., dict[str, Any]], era: str) -> None:
        self.request, self.modern = request, era == "modern"

    @classmethod
    def over_stdio(cls, client: RawClient, era: str) -> tuple["Tasks", Conversation]:
        talk = Conversation(client, era, WITH_TASKS)
        return cls(talk.request, era), talk

    @classmethod
    def over_http(cls, server: HttpServer, era: str) -> "Tasks":
        client = server.raw(era)

        def request(method: str, /, **params: Any) -> dict[str, Any]:
            if client.modern:
                named = {"Mcp-Name": params["taskId"]} if "taskId" in params else {}
                params |= {"headers": named, "_meta": modern_meta(WITH_TASKS)}
            exchange = client.start(method, **params)
            response = exchange.last()
            exchange.close()
            return response

        return cls(request, era)

    def ask(self, method: str, /, **params: Any) -> dict[str, Any]:
        response = self.request(method, **params)
        assert "result" in response, response
        return response["result"]

    def try_to_start(self, tool: str, /, **arguments: Any) -> dict[str, Any]:
        return self.request("tools/call", name=tool, arguments=arguments, **({} if self.modern else {"task": {}}))

    def start(self, tool: str, /, **arguments: Any) -> str:
        """The id of the task."""
        response = self.try_to_start(tool, **arguments)
        task = response.get("result", {}) if self.modern else response.get("result", {}).get("task", {})
        assert "taskId" in task, response
        return task["taskId"]

    def state(self, task: str) -> dict[str, Any]:
        state = self.ask("tasks/get", taskId=task)
        assert state["taskId"] == task
        return state

    def reach(self, task: str, status: str) -> dict[str, Any]:
        return wait_until(lambda: (state := self.state(task))["status"] == status and state, f"the task to be {status}")

    def result(self, task: str) -> dict[str, Any]:
        return self.reach(task, "completed")["result"] if self.modern else self.ask("tasks/result", taskId=task)

    def refusal(self, task: str, method: str = "tasks/get") -> str:
        """The message of the error for a task that is not there."""
        error = self.request(method, taskId=task)["error"]
        assert error["code"] == -32602, error
        return error["message"]
