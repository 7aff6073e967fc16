"""A model on loopback that makes scripted tool calls, in three providers' APIs."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Request(NamedTuple):
    tools: str  # the definitions that the model is sent, as JSON
    conversation: str


def anthropic(call, number, tools):
    block = {"type": "text", "text": ""}
    delta = {"type": "text_delta", "text": "Done."}
    if call:
        block = {
            "type": "tool_use",
            "id": f"call{number}",
            "name": full_name(call, tools),
            "input": {},
        }
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {
        "id": f"m{number}",
        "role": "assistant",
        "model": "mock",
        "content": [],
        "usage": usage,
    }
    stop = {"stop_reason": "tool_use" if call else "end_turn"}
    return [
        {"type": "message_start", "message": {"type": "message", **message}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    ]


def openai(call, number, tools):
    """Codex's default model calls tools from JavaScript."""
    item = {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": "Done."}],
    }
    if call:
        code = f"text(await tools.{full_name(call, tools)}({json.dumps(call[1])}))"
        item = {
            "type": "custom_tool_call",
            "call_id": f"call{number}",
            "name": "exec",
            "input": code,
        }
    return [
        {"type": "response.created", "response": {"id": f"r{number}"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": f"r{number}"}},
    ]


def google(call, number, tools):
    part = {"text": "Done."}
    if call:
        part = {"functionCall": {"name": full_name(call, tools), "args": call[1]}}
    return [
        {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}
    ]


APIS = {"/v1/messages": anthropic, "/v1/responses": openai, ":streamGenerateContent": google}


def full_name(call, tools):
    return re.search(rf"\w+_{call[0]}\b", tools.replace("\\n", " "))[0]


def split(body):
    """Codex may send tools as an item of its input."""
    items = body.get("input") or body.get("messages") or body.get("contents") or []
    tools = [body.get("tools"), *(item.get("tools") for item in items)]
    rest = [item for item in items if "tools" not in item]
    return Request(json.dumps(list(filter(None, tools))), json.dumps(rest))


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        path = self.path.partition("?")[0]
        api = next((api for ending, api in APIS.items() if path.endswith(ending)), None)
        if api is None:
            self.send_error(404)
            return
        model = self.server
        request = split(body)
        call = None
        if request.tools != "[]":  # and not a side request, as for a title
            model.requests.append(request)
            call = next(model.calls, None)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in api(call, len(model.requests), request.tools):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, *arguments):
        pass


class MockModel(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.start([])
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def start(self, calls):
        """A new session, in which the model makes these calls and then stops."""
        self.calls = iter(calls)
        self.requests = []
