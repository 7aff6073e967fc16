"""Messages and tool calls, on any transport."""

import json

META = "io.modelcontextprotocol/"
MODERN = {f"{META}protocolVersion": "2026-07-28", f"{META}clientCapabilities": {}}


def request(method, params=None, id=1):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params or {}}


def tool_call(tool, /, id=1, **arguments):
    return request("tools/call", {"name": tool, "arguments": arguments}, id)


def dotted(tool):
    if tool.endswith(("_memory", "_memory_history")):
        return tool
    return tool.replace("_", ".", 1) if tool.startswith("topic_") else f"postit.{tool}"


class Calls:
    """Tool calls by short name (`read`, `topic_write`), on top of a transport's `ask`."""

    def rpc(self, method, **params):
        return self.ask(request(method, params))

    def result(self, tool, /, **arguments):
        return self.ask(tool_call(tool, **arguments))["result"]

    def value(self, tool, /, **arguments):
        result = self.result(dotted(tool), arg=arguments)
        assert result["isError"] is False, result
        return result["structuredContent"]["result"]

    def text(self, tool, /, **arguments):
        result = self.result(dotted(tool).replace(".", "_"), **arguments)
        assert result["isError"] is False, result
        assert "structuredContent" not in result
        return result["content"][0]["text"]

    def refusal(self, tool, /, **arguments):
        """The failure of a model's call, as `code: message`."""
        result = self.result(dotted(tool).replace(".", "_"), **arguments)
        assert result["isError"] is True, result
        return result["content"][0]["text"]

    def error(self, tool, /, **arguments):
        """A failure as `code: message`."""
        result = self.result(dotted(tool), arg=arguments)
        assert result["isError"] is True, result
        failure = json.loads(result["content"][0]["text"])
        assert list(failure) == ["code", "message"]
        return f"{failure['code']}: {failure['message']}"

    def code(self, tool, /, **arguments):
        return self.error(tool, **arguments).partition(":")[0]

    def paths(self, tool, /, **arguments):
        return [item["path"] for item in self.value(tool, **arguments)]

    def tool_names(self):
        return [tool["name"] for tool in self.rpc("tools/list")["result"]["tools"]]


def versions_of(server, name):
    """A note's history as [action, path, text], newest first."""
    return [
        [
            item["action"],
            item["path"],
            item["version"] and server.value("history", name=name, at=item["version"])["body"],
        ]
        for item in server.value("history", name=name, limit=9999)
    ]


def texts_of(server, name):
    """Those of a note's versions, newest first."""
    return [text for _, _, text in versions_of(server, name) if text is not None]


def outline(server, name):
    return server.value("ls", name=name)["note_mode"]
