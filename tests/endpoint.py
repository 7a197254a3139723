"""A scripted Chat Completions server. It rejects what OpenAI rejects."""

import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from langchain_openai import ChatOpenAI


@dataclass
class Answer:
    """A reply in full detail. `deltas` replaces the usual way of streaming `message`."""

    message: dict = field(default_factory=dict)
    finish: str | None = "stop"
    deltas: list | None = None
    """Each is a delta, or a function that is called at that point of the stream."""
    status: int = 200
    error: dict | None = None
    headers: dict = field(default_factory=dict)
    broken: bool = False
    """The stream stops before its end."""


def wire_call(name, arguments, id=None, **more):
    text = json.dumps(arguments) if isinstance(arguments, dict) else arguments
    return {"id": id, "type": "function", "function": {"name": name, "arguments": text}, **more}


def complaint(request):
    """Why OpenAI would answer this request with a 400."""
    tools = request.get("tools")
    if tools is not None and not 1 <= len(tools) <= 128:
        return "'tools' must hold 1 to 128 items"
    if tools is None and request.keys() & {"tool_choice", "parallel_tool_calls"}:
        return "tool_choice and parallel_tool_calls need tools"
    names = [tool["function"]["name"] for tool in tools or ()]
    if len(set(names)) < len(names):
        return "tool names must be unique"
    unanswered = []
    for message in request["messages"]:
        if message["role"] == "tool":
            if message["tool_call_id"] not in unanswered or not isinstance(message["content"], str | list):
                return "a tool message answers no call"
            unanswered.remove(message["tool_call_id"])
            continue
        if unanswered:
            break
        if message.get("tool_calls") == []:
            return "'tool_calls' may not be empty"
        for call in message.get("tool_calls", ()):
            if not 1 <= len(call["id"]) <= 40 or call["id"] in unanswered:
                return f"bad call id {call['id']!r}"
            if not isinstance(json.loads(call["function"]["arguments"]), dict):
                return "arguments must be a JSON object"
            names.append(call["function"]["name"])
            unanswered.append(call["id"])
    if unanswered:
        return f"these calls have no answer: {unanswered}"
    return next((f"bad name {n!r}" for n in names if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", n)), None)


def usual_deltas(message):
    deltas = [{"role": "assistant"}]
    for key, value in message.items():
        if isinstance(value, str):
            deltas += [{key: value[start : start + 7]} for start in range(0, len(value), 7)]
        elif key == "function_call":
            deltas.append({key: value})
    for index, call in enumerate(message.get("tool_calls") or ()):
        arguments = call["function"]["arguments"]
        text = isinstance(arguments, str)
        first = {"name": call["function"]["name"], "arguments": "" if text else arguments}
        deltas.append({"tool_calls": [{**call, "index": index, "function": first}]})
        for start in range(0, len(arguments), 9) if text else ():
            deltas.append(
                {"tool_calls": [{"index": index, "function": {"arguments": arguments[start : start + 9]}}]}
            )
    return deltas


class Endpoint:
    """Plays `script`: a list, or a function of the request.

    An item is text, a list of `{"name", "arguments"}` or `wire_call`s, an `Answer`, or a function of the
    request that returns one of these.
    """

    complaint = staticmethod(complaint)
    history = "messages"

    def __init__(self, script=()):
        self.script, self.requests, self.complaints = script, [], []
        endpoint = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["content-length"])))
                request |= {"headers": dict(self.headers), "path": self.path}
                endpoint._respond(self, request)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.socket.listen(256)
        self._server.handle_error = lambda *_: None  # killed clients are part of the tests
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def model(self, **settings):
        return ChatOpenAI(**{"model": "scripted", "base_url": self.url, "api_key": "unused", **settings})

    def answers(self, request=-1):
        """The tool messages that end a request."""
        found = []
        for message in reversed(self.requests[request]["messages"]):
            if message["role"] != "tool":
                break
            found.insert(0, message["content"])
        return found

    def _answer(self, request):
        if fault := self.complaint(request):
            self.complaints.append(fault)
            return Answer(status=400, error={"message": fault})
        self.requests.append(request)
        if not callable(self.script) and len(self.requests) > len(self.script):
            return Answer(status=400, error={"message": "the script has ended"})
        item = self.script if callable(self.script) else self.script[len(self.requests) - 1]
        item = item(request) if callable(item) else item
        if isinstance(item, str):
            return Answer({"content": item})
        if isinstance(item, list):
            calls = [
                call if "function" in call else wire_call(call["name"], call["arguments"]) for call in item
            ]
            ids = (f"call_{len(request[self.history])}_{position}" for position in range(len(calls)))
            calls = [
                {**c, "id": made if c["id"] is None else c["id"]} for c, made in zip(calls, ids, strict=True)
            ]
            return Answer({"tool_calls": calls}, "tool_calls")
        return item

    def _respond(self, handler, request):
        answer = self._answer(request)
        streamed = request.get("stream") and answer.status == 200
        about = {"id": "chatcmpl-1", "created": 0, "model": request["model"]}
        usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
        choice = {"index": 0, "finish_reason": answer.finish}
        whole = {**about, "object": "chat.completion", "usage": usage}
        whole["choices"] = [{**choice, "message": {"role": "assistant", "content": None, **answer.message}}]
        body = json.dumps(
            whole if answer.status == 200 else {"error": answer.error or {"message": "no"}}
        ).encode()
        handler.send_response(answer.status)
        kind = {"content-type": "application/json", "content-length": len(body)}
        for name, value in (
            {"content-type": "text/event-stream", "connection": "close"} if streamed else kind
        ).items():
            handler.send_header(name, value)
        for name, value in answer.headers.items():
            handler.send_header(name, value)
        handler.end_headers()
        if not streamed:
            handler.wfile.write(body[: len(body) // 2] if answer.broken else body)
            handler.close_connection = answer.broken
            return

        def send(**fields):
            chunk = {**about, "object": "chat.completion.chunk", **fields}
            handler.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

        for delta in answer.deltas or usual_deltas(answer.message):
            delta() if callable(delta) else send(choices=[{"index": 0, "delta": delta}])
        if not answer.broken:
            send(choices=[{**choice, "delta": {}}])
            send(choices=[], usage=usage)
            handler.wfile.write(b"data: [DONE]\n\n")
