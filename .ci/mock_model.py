"""A model on loopback that makes scripted tool calls, in four providers' APIs."""

import json
import re
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

# A request is a subagent's if it holds this, other than in a call that the model made.
SUBAGENT_TASK = "Count the teaspoons."


class Call(NamedTuple):
    tool: str  # without the prefix that a client gives an MCP tool
    arguments: dict
    namespace: str = ""  # Codex has some tools in one, and those are not called from JavaScript


class Request(NamedTuple):
    tools: str  # the definitions that the model is sent, as JSON
    text: str  # all else that it is sent, but for its own turns, as JSON


def new_id():
    """Clients merge or drop turns that share an id, as they would in a resumed session."""
    return uuid.uuid4().hex


def anthropic_messages(call):
    block = {"type": "text", "text": ""}
    delta = {"type": "text_delta", "text": "Done."}
    if call:
        block = {"type": "tool_use", "id": new_id(), "name": call.tool, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": new_id(), "role": "assistant", "model": "mock", "content": [], "usage": usage}
    stop = {"stop_reason": "tool_use" if call else "end_turn"}
    return [
        {"type": "message_start", "message": {"type": "message", **message}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    ]


def openai_responses(call):
    """Codex's default model calls most tools from JavaScript."""
    if not call:
        content = [{"type": "output_text", "text": "Done."}]
        item = {"type": "message", "role": "assistant", "content": content}
    elif call.namespace:
        item = {
            "type": "function_call",
            "call_id": new_id(),
            "namespace": call.namespace,
            "name": call.tool,
            "arguments": json.dumps(call.arguments),
        }
    else:
        code = f"text(await tools.{call.tool}({json.dumps(call.arguments)}))"
        item = {"type": "custom_tool_call", "call_id": new_id(), "name": "exec", "input": code}
    response = {"id": new_id()}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": response},
    ]


def openai_chat(call):
    delta = {"role": "assistant", "content": "Done."}
    if call:
        function = {"name": call.tool, "arguments": json.dumps(call.arguments)}
        tool_call = {"index": 0, "id": new_id(), "type": "function", "function": function}
        delta = {"role": "assistant", "tool_calls": [tool_call]}
    chunk = {"id": new_id(), "object": "chat.completion.chunk", "created": 1, "model": "mock"}
    last = {"index": 0, "delta": {}, "finish_reason": "tool_calls" if call else "stop"}
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    return [
        {**chunk, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]},
        {**chunk, "choices": [last], "usage": usage},
    ]


def google(call):
    part = {"text": "Done."}
    if call:
        part = {"functionCall": {"name": call.tool, "args": call.arguments}}
    return [
        {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}
    ]


APIS = {
    "/v1/messages": anthropic_messages,
    "/v1/responses": openai_responses,
    "/chat/completions": openai_chat,
    ":streamGenerateContent": google,
}


def whole_reply(api, call):
    """The one object for a caller that does not stream, put together from the API's events."""
    events = api(call)
    if api is openai_chat:
        [first], [last] = (event["choices"] for event in events)
        choice = {"index": 0, "message": first["delta"], "finish_reason": last["finish_reason"]}
        return {**events[-1], "object": "chat.completion", "choices": [choice]}
    start, opening, piece, _, ending, _ = events
    content = {"input": call.arguments} if call else {"text": piece["delta"]["text"]}
    block = {**opening["content_block"], **content}
    return {**start["message"], **ending["delta"], "content": [block]}


def with_full_name(call, tools):
    """The call, under the name that this client gives the tool."""
    if not call.tool.startswith("postit_"):
        return call
    found = re.search(rf"\w+[_-]{call.tool}\b", tools.replace("\\n", " "))
    return call._replace(tool=found[0]) if found else call


def is_from_model(item):
    is_call = item.get("type") in ("function_call", "custom_tool_call")
    return is_call or item.get("role") in ("assistant", "model")


def parse(body):
    """The request in a body. Codex may send tools as an item of its input."""
    items = body.get("input") or body.get("messages") or body.get("contents") or []
    tools = [body.get("tools"), *(item.get("tools") for item in items)]
    system = [body.get(key) for key in ("system", "instructions", "systemInstruction")]
    turns = [item for item in items if "tools" not in item and not is_from_model(item)]
    return Request(json.dumps(list(filter(None, tools))), json.dumps([*system, *turns]))


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        path = self.path.partition("?")[0]
        api = next((api for ending, api in APIS.items() if path.endswith(ending)), None)
        if api is None:
            self.send_error(404)
            return
        call = self.server.answer(parse(body))
        self.send_response(200)
        if api in (anthropic_messages, openai_chat) and not body.get("stream"):
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(whole_reply(api, call)).encode())
            return
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in api(call):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())
        if api is openai_chat:
            self.wfile.write(b"data: [DONE]\n\n")

    def log_message(self, *arguments):
        pass


class MockModel(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.start([])
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def start(self, calls, subagent_calls=()):
        """A new session, in which the model and any subagent's make their calls and then stop."""
        self.subagent_calls = iter(subagent_calls)
        self.calls = iter(calls)
        self.requests = []
        self.subagent_requests = []

    def answer(self, request):
        """The call to make in answer to a request, or None to end the turn."""
        if request.tools == "[]":  # a side request, as for a title
            return None
        if SUBAGENT_TASK in request.text:
            self.subagent_requests.append(request)
            return next(self.subagent_calls, None)
        self.requests.append(request)
        call = next(self.calls, None)
        return call and with_full_name(call, request.tools)

    def server_close(self):
        self.shutdown()
        super().server_close()
