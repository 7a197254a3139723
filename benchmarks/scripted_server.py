"""A scripted Chat Completions server. The user's message is its script, so every contender gets the same.

    load ROUNDS CALLS DELAY   that many rounds of calls to `fetch`, each reply after DELAY seconds
    task HEX                  JSON in hex: `turns` of calls, `first` seconds to the first token, `each` a call

It looks at a request no more than it must, to add little to any contender's time. It answers "done" only if
every call it made has come back with a result.
"""

import asyncio
import json
import re
import secrets

SCRIPT = re.compile(rb'"(load|task) ([^"]+)"')
ABOUT = {"created": 1, "model": "scripted"}
USAGE = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}


def reply_to(body):
    kind, script = SCRIPT.search(body).groups()
    turn, answers = body.count(b'"role":"assistant"'), body.count(b'"role":"tool"')
    if kind == b"load":
        rounds, width, delay = script.split()
        rounds, width, pace = int(rounds), int(width), (float(delay), 0)
        calls = [("fetch", {"number": turn * width + n}) for n in range(width)] if turn < rounds else []
        complete = not calls and answers == rounds * width == body.count(b'"data: ')
    else:
        task = json.loads(bytes.fromhex(script.decode()))
        pace, calls = (task["first"], task["each"]), task["turns"][turn] if turn < len(task["turns"]) else []
        complete = (
            body.count(b'"result of ') >= answers == sum(map(len, task["turns"])) and b"WRONG" not in body
        )
    wire = [
        {"id": f"call_{secrets.token_hex(12)}", "type": "function"}
        | {"function": {"name": name, "arguments": json.dumps(arguments)}}
        for name, arguments in calls
    ]
    return wire, None if wire else "done" if complete else "wrong", pace


async def respond(body, writer):
    calls, text, (first, each) = reply_to(body)
    about, finish = ABOUT | {"id": f"chatcmpl-{secrets.token_hex(12)}"}, "tool_calls" if calls else "stop"
    if b'"stream":true' not in body:
        if first:
            await asyncio.sleep(first + each * len(calls))
        message = {"role": "assistant", "content": text} | ({"tool_calls": calls} if calls else {})
        choices = [{"index": 0, "message": message, "finish_reason": finish}]
        data = json.dumps(about | {"object": "chat.completion", "choices": choices, "usage": USAGE}).encode()
        writer.write(
            b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%s"
            % (len(data), data)
        )
        return

    def send(data):
        writer.write(b"%x\r\ndata: %s\n\n\r\n" % (len(data) + 8, data))

    def delta(fields, finish=None):
        choices = [{"index": 0, "delta": fields, "finish_reason": finish}]
        send(json.dumps(about | {"object": "chat.completion.chunk", "choices": choices}).encode())

    writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
    await asyncio.sleep(first)
    delta({"role": "assistant", "content": text})
    for index, call in enumerate(calls):
        await asyncio.sleep(each)
        delta({"tool_calls": [call | {"index": index}]})
    delta({}, finish)
    send(b"[DONE]")
    writer.write(b"0\r\n\r\n")


async def serve(reader, writer):
    try:
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            await respond(
                await reader.readexactly(int(re.search(rb"content-length: (\d+)", head, re.I)[1])), writer
            )
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def main():
    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=2048, limit=2**23)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
