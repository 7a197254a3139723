"""Scripted servers for the Responses API, Anthropic's Messages and Ollama.

They play the same scripts as `Endpoint`, and reject what their providers reject. `reasoning_content` in
a scripted message becomes the provider's own form of reasoning.
"""

import json
import re
from itertools import pairwise

from endpoint import Endpoint
from langchain_anthropic import ChatAnthropic
from langchain_ollama import ChatOllama

NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


def pieces(text):
    return [text[start : start + 9] for start in range(0, len(text), 9)]


def signature(thought):
    return f"signed:{thought}"


def as_object(arguments):
    """What a server that parses arguments itself sends; for cut-off ones, as much as it had."""
    try:
        return json.loads(arguments or "{}")
    except ValueError:
        return json.loads(arguments + "}")


class Dialect(Endpoint):
    """A subclass gives `whole`, and `events`, whose last item lists those that end the stream.

    An answer's `deltas` are sent, or called, just before that end.
    """

    stream_type = "text/event-stream"

    def __init__(self, script=()):
        super().__init__(script)
        self.root = self.url.removesuffix("/v1")

    def error(self, error):
        return {"error": error}

    def frame(self, event):
        return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n"

    def _respond(self, handler, request):
        answer = self._answer(request)
        handler.send_response(answer.status)
        for name, value in answer.headers.items():
            handler.send_header(name, value)
        if request.get("stream") and answer.status == 200:
            handler.send_header("content-type", self.stream_type)
            handler.send_header("transfer-encoding", "chunked")
            handler.end_headers()
            *events, end = self.events(answer)
            for event in [*events, *(answer.deltas or ()), *([] if answer.broken else end)]:
                if callable(event):
                    event()
                else:
                    data = self.frame(event).encode()
                    handler.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
            handler.wfile.write(b"0\r\n\r\n")
            return
        content = (
            self.whole(answer) if answer.status == 200 else self.error(answer.error or {"message": "no"})
        )
        body = json.dumps(content).encode()
        handler.send_header("content-type", "application/json")
        handler.send_header("content-length", len(body))
        handler.end_headers()
        handler.wfile.write(body[: len(body) // 2] if answer.broken else body)
        handler.close_connection = answer.broken


class Responses(Dialect):
    history = "input"

    def model(self, **settings):
        return super().model(use_responses_api=True, **settings)

    def answers(self, request=-1):
        items = self.requests[request]["input"]
        last = max(place for place, item in enumerate(items) if item["type"] == "function_call")
        return [item["output"] for item in items[last:] if item["type"] == "function_call_output"]

    def complaint(self, request):
        items = request["input"]
        calls = [item for item in items if item["type"] == "function_call"]
        ids = [call["call_id"] for call in calls]
        if "functions" in request:
            return "Unknown parameter: 'functions'"
        if ids != [item["call_id"] for item in items if item["type"] == "function_call_output"]:
            return "No tool output found for function call"
        if len(set(ids)) < len(ids) or not all(1 <= len(id) <= 64 for id in ids):
            return f"bad call ids {ids}"
        if not all(
            NAME.fullmatch(each["name"]) for each in [*calls, *request.get("tools", ())] if "name" in each
        ):
            return "bad name"
        if not all(isinstance(json.loads(call["arguments"]), dict) for call in calls):
            return "arguments must be a JSON object"
        for item, following in pairwise([*items, {}]):
            if "index" in item:
                return "Unknown parameter: 'index'"
            if item["type"] == "reasoning" and not following.get("id"):
                return "Item of type 'reasoning' was provided without its required following item"
        return None

    def whole(self, answer):
        message, turn = answer.message, len(self.requests)
        output = []
        if thought := message.get("reasoning_content"):
            output.append({"type": "reasoning", "summary": [], "encrypted_content": signature(thought)})
        if text := message.get("content"):
            part = {"type": "output_text", "text": text, "annotations": []}
            output.append({"type": "message", "role": "assistant", "status": "completed", "content": [part]})
        for call in message.get("tool_calls") or ():
            output.append({"type": "function_call", "call_id": call["id"], **call["function"]})
        cut = answer.finish == "length"
        return {
            "id": f"resp_{turn}", "object": "response", "created_at": 0, "model": "scripted",
            "status": "incomplete" if cut else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
            "output": [item | {"id": f"item_{turn}_{place}"} for place, item in enumerate(output)],
            "usage": {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110},
        }  # fmt: skip

    def events(self, answer):
        whole = self.whole(answer)
        yield {"type": "response.created", "response": whole | {"output": [], "status": "in_progress"}}
        for index, item in enumerate(whole["output"]):
            at = {"output_index": index, "item_id": item["id"], "content_index": 0}
            empty = {key: "" for key in ("arguments",) if key in item}
            yield {"type": "response.output_item.added", "item": item | empty, **at}
            for piece in pieces(item.get("arguments", "")):
                yield {"type": "response.function_call_arguments.delta", "delta": piece, **at}
            for part in item.get("content", ()):
                yield from (
                    {"type": "response.output_text.delta", "delta": p, **at} for p in pieces(part["text"])
                )
                yield {"type": "response.output_text.done", "text": part["text"], **at}
            yield {"type": "response.output_item.done", "item": item, **at}
        yield [{"type": f"response.{whole['status']}", "response": whole}]


def blocks_of(message, kind):
    return [block for block in message["content"] if isinstance(block, dict) and block["type"] == kind]


class Anthropic(Dialect):
    def model(self, **settings):
        return ChatAnthropic(**{"model": "scripted", "base_url": self.root, "api_key": "unused", **settings})

    def answers(self, request=-1):
        return [b["content"] for b in blocks_of(self.requests[request]["messages"][-1], "tool_result")]

    def error(self, error):
        return {"type": "error", "error": {"type": "api_error", **error}}

    def complaint(self, request):
        messages = request["messages"]
        calls = [block for message in messages for block in blocks_of(message, "tool_use")]
        ids = [call["id"] for call in calls]
        if messages[-1]["role"] != "user":
            return "The conversation must end with a user message"
        if len(set(ids)) < len(ids) or not all(re.fullmatch(r"[A-Za-z0-9_-]+", id) for id in ids):
            return f"tool_use ids must be unique and plain: {ids}"
        if not all(NAME.fullmatch(each["name"]) for each in [*calls, *request.get("tools", ())]):
            return "bad name"
        if not all(isinstance(call["input"], dict) for call in calls):
            return "tool_use.input must be an object"
        for before, message in pairwise([{"content": []}, *messages]):
            answered = [block["tool_use_id"] for block in blocks_of(message, "tool_result")]
            if answered != [block["id"] for block in blocks_of(before, "tool_use")]:
                return "each tool_use needs a tool_result in the next message"
            if not message["content"] or any(
                not block["text"].strip() for block in blocks_of(message, "text")
            ):
                return "content must not be empty"
            if any(b.get("signature") != signature(b["thinking"]) for b in blocks_of(message, "thinking")):
                return "Invalid signature in thinking block"
            if any(isinstance(b, dict) and b.keys() & {"index", "partial_json"} for b in message["content"]):
                return "Extra inputs are not permitted"
        return None

    def _blocks(self, answer):
        message = answer.message
        if thought := message.get("reasoning_content"):
            yield {"type": "thinking", "thinking": thought, "signature": signature(thought)}
        if text := message.get("content"):
            yield {"type": "text", "text": text}
        for call in message.get("tool_calls") or ():
            function = call["function"]
            yield {
                "type": "tool_use",
                "id": call["id"],
                "name": function["name"],
                "input": function["arguments"],
            }

    def _message(self, answer, content):
        return {
            "id": "msg_1", "type": "message", "role": "assistant", "model": "scripted", "content": content,
            "stop_reason": {"length": "max_tokens", "tool_calls": "tool_use"}.get(answer.finish, "end_turn"),
            "usage": {"input_tokens": 100, "output_tokens": 10},
        }  # fmt: skip

    def whole(self, answer):
        blocks = [b | {"input": as_object(b["input"])} if "input" in b else b for b in self._blocks(answer)]
        return self._message(answer, blocks)

    def events(self, answer):
        message = self._message(answer, [])
        yield {"type": "message_start", "message": message | {"stop_reason": None}}
        for index, block in enumerate(self._blocks(answer)):
            empty = {
                k: v
                for k, v in {"thinking": "", "signature": "", "text": "", "input": {}}.items()
                if k in block
            }
            yield {"type": "content_block_start", "index": index, "content_block": block | empty}
            for key in empty:
                kind, name = ("input_json", "partial_json") if key == "input" else (key, key)
                for piece in [block[key]] if key == "signature" else pieces(block[key]):
                    delta = {"type": f"{kind}_delta", name: piece}
                    yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        stop = {"stop_reason": message["stop_reason"], "stop_sequence": None}
        yield [{"type": "message_delta", "delta": stop, "usage": message["usage"]}, {"type": "message_stop"}]


class Ollama(Dialect):
    stream_type = "application/x-ndjson"

    def model(self, streaming=True, **settings):
        settings = {
            "model": "scripted",
            "base_url": self.root,
            "disable_streaming": not streaming,
            **settings,
        }
        return ChatOllama(**settings)

    def error(self, error):
        return {"error": error["message"]}

    def frame(self, event):
        return json.dumps(event) + "\n"

    def complaint(self, request):
        calls = [call for message in request["messages"] for call in message.get("tool_calls") or ()]
        if not all(isinstance(call["function"]["arguments"], dict) for call in calls):
            return "cannot unmarshal string into Go struct field of type api.ToolCallFunctionArguments"
        if not all(isinstance(message.get("content", ""), str) for message in request["messages"]):
            return "cannot unmarshal array into Go struct field of type string"
        return None

    def events(self, answer):
        message = answer.message
        parts = [{"thinking": piece} for piece in pieces(message.get("reasoning_content") or "")]
        parts += [{"content": piece} for piece in pieces(message.get("content") or "")]
        for call in message.get("tool_calls") or ():
            function = call["function"] | {"arguments": as_object(call["function"]["arguments"])}
            parts.append({"tool_calls": [{"function": function}]})
        blank = {"role": "assistant", "content": ""}
        yield from ({"model": "scripted", "message": blank | part, "done": False} for part in parts)
        reason = "length" if answer.finish == "length" else "stop"
        usage = {"prompt_eval_count": 100, "eval_count": 10}
        yield [{"model": "scripted", "message": blank, "done": True, "done_reason": reason, **usage}]
