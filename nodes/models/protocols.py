"""The four ways to offer tools to a model and to read its calls. The stored conversation is the same."""

import re
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, FunctionMessage, HumanMessage

from ...common.errors import DeclarationError, did_you_mean, listing
from ...common.jsontext import dumps
from ...tools.calls import RawCall, read_calls
from ...tools.toolset import Toolset
from ...tools.values import STRICT_JSON
from .prompt import Prompt
from .reply import Reply

_MODES = ("auto", "none", "required")


class Protocol:
    """`native`: the provider's own tool calling."""

    name = "native"
    several_calls = True

    def system(self, prompt: Prompt) -> str:
        return prompt.system

    def options(self, prompt: Prompt) -> dict[str, Any]:
        """The request's fields, as OpenAI names them."""
        if not prompt.offer.functions:
            return {}
        options: dict[str, Any] = {
            "tools": [{"type": "function", "function": f} for f in prompt.offer.functions]
        }
        if prompt.choice != "auto":
            named = {"type": "function", "function": {"name": prompt.choice}}
            options["tool_choice"] = prompt.choice if prompt.choice in _MODES else named
        return options

    def render(self, reply: AIMessage, answers: list[BaseMessage]) -> list[BaseMessage]:
        """A reply that made calls, and their answers."""
        return [reply, *answers]

    def read(self, reply: Reply, tools: Toolset) -> None:
        """Move calls that are written in the reply's text to its `calls`."""


class Functions(Protocol):
    name = "functions"
    several_calls = False

    def options(self, prompt: Prompt) -> dict[str, Any]:
        if not prompt.offer.functions:
            return {}
        options: dict[str, Any] = {
            "functions": [{k: v for k, v in f.items() if k != "strict"} for f in prompt.offer.functions]
        }
        if prompt.choice not in ("auto", "required"):  # this older form has no `required`
            options["function_call"] = "none" if prompt.choice == "none" else {"name": prompt.choice}
        return options

    def render(self, reply: AIMessage, answers: list[BaseMessage]) -> list[BaseMessage]:
        messages: list[BaseMessage] = []
        for call, answer in zip(reply.tool_calls, answers, strict=True):
            made = {"function_call": {"name": call["name"], "arguments": dumps(call["args"])}}
            messages.append(AIMessage("" if messages else reply.text, additional_kwargs=made))
            messages.append(FunctionMessage(content=answer.text, name=call["name"]))
        return messages


class _Prompted(Protocol):
    """For models without tool calling: the tools are described in the system message."""

    manual = ""

    def system(self, prompt: Prompt) -> str:
        if not prompt.offer.functions or prompt.choice == "none":
            return prompt.system
        tools = "You have these tools:\n" + "\n".join(map(dumps, prompt.offer.functions))
        demand = {"auto": "", "required": "You must call a tool now."}.get(
            prompt.choice, f"You must call {prompt.choice} now."
        )
        return "\n\n".join(filter(None, [prompt.system, tools, self.manual, demand]))

    def options(self, prompt: Prompt) -> dict[str, Any]:
        return {}


# Only at the start: the same tags inside an argument are the argument's.
# Some chat templates open the tag themselves.
_THINKING = re.compile(r"\A\s*<think>.*?(?:</think>|\Z)|\A.*?^</think>$", re.DOTALL | re.M)
_NEXT = re.compile(r'\{\s*"|<tool_response>|<tool_call>(?!\s*(?:```\w*\s*)?(?:\[\s*)?\{\s*")')
_NAME = re.compile(r"""["'](?:name|tool)["']\s*:\s*["']([^"']*)""")
_BARE = {"name", "tool", "function", "type", "arguments"}
_CALL_FRAME = re.compile(r"<tool_call>|```|\[\s*\Z")


def calls_in_text(text: str, tools: Toolset) -> tuple[str, list[RawCall]]:
    """The prose before the first call, and the calls: bare JSON, in a list, a code fence or tags."""
    text = _THINKING.sub("", text)
    calls: list[RawCall] = []
    place, prose = 0, text
    while found := _NEXT.search(text, place):
        if found[0] == "<tool_response>":
            break  # the model made the result up, and so whatever it builds on that
        tagged = found[0] == "<tool_call>" or text[place : found.start()].rstrip().endswith("<tool_call>")
        try:
            value, place = STRICT_JSON.raw_decode(text, found.start())
            made = _as_calls(value, tools)
        except (ValueError, RecursionError):
            # What is nested in a broken call must not be taken for a call of its own.
            place = end if (end := text.find("<tool_call>", found.end())) >= 0 else len(text)
            made = _broken(text[found.start() : place], tools)
        if made := made or ([RawCall("", text[found.start() : place])] if tagged else []):
            prose = prose if calls else text[: found.start()]
            calls += made
    return (_CALL_FRAME.split(prose)[0] if calls else prose).strip(), calls


def _as_calls(value: Any, tools: Toolset) -> list[RawCall]:
    if not isinstance(value, dict):
        return []
    if isinstance(listed := value.get("tool_calls") or value.get("calls"), list):
        return [call for each in listed for call in _as_calls(each, tools)]
    inner = value.get("function") or value.get("tool_call")
    body = inner if isinstance(inner, dict) else {"name": inner or value.get("tool"), **value}
    return [
        RawCall(call.name, call.arguments)
        for call in read_calls([body | {"function": None}])
        if call.name and (call.arguments is not None or (body.keys() <= _BARE and tools.find(call.name)))
    ]


def _broken(text: str, tools: Toolset) -> list[RawCall]:
    name = _NAME.search(text)
    return [RawCall(name[1], text)] if name and (tools.find(name[1]) or '"arguments"' in text) else []


class Json(_Prompted):
    name = "json"
    manual = (
        "To call tools, reply with one block for each call, and nothing after them:\n"
        '<tool_call>{"name": "<tool>", "arguments": {<arguments>}}</tool_call>\n'
        "The results come back in <tool_response> blocks. To answer, reply with plain text and no block."
    )

    def render(self, reply: AIMessage, answers: list[BaseMessage]) -> list[BaseMessage]:
        calls = [
            f"<tool_call>{dumps({'name': c['name'], 'arguments': c['args']})}</tool_call>"
            for c in reply.tool_calls
        ]
        # A result must not be able to close its own block and pose as the user.
        texts = (answer.text.replace("</tool_response", "<\\/tool_response") for answer in answers)
        results = [f"<tool_response>\n{text}\n</tool_response>" for text in texts]
        return [AIMessage("\n".join(filter(None, [reply.text, *calls]))), HumanMessage("\n".join(results))]

    def read(self, reply: Reply, tools: Toolset) -> None:
        if tools and not reply.calls:
            reply.text, reply.calls = calls_in_text(reply.text, tools)
            reply.blocks = None


_LABEL = re.compile(
    r"^[ \t*]*(Thought|Action Input|Action|Observation|Final Answer)[ \t*]*:[ \t*]*", re.M | re.I
)
_FENCE = re.compile(r"\A```\w*\s*|\s*```\Z")


class React(_Prompted):
    name = "react"
    manual = (
        "Reply in this form:\nThought: <your reasoning>\nAction: <tool>\nAction Input: <arguments as a "
        "JSON object>\n"
        "Several actions may follow each other. Then stop: each result comes back as an Observation.\n"
        "When you can answer:\nThought: <your reasoning>\nFinal Answer: <the answer>"
    )

    def render(self, reply: AIMessage, answers: list[BaseMessage]) -> list[BaseMessage]:
        steps = [f"Thought: {reply.text}"] if reply.text else []
        steps += [f"Action: {call['name']}\nAction Input: {dumps(call['args'])}" for call in reply.tool_calls]
        return [
            AIMessage("\n".join(steps)),
            HumanMessage("\n".join(f"Observation: {a.text}" for a in answers)),
        ]

    def read(self, reply: Reply, tools: Toolset) -> None:
        if reply.calls or not tools:
            return
        text = _THINKING.sub("", reply.text)
        labels = list(_LABEL.finditer(text))
        thoughts = [text[: labels[0].start()].strip()] if labels else []
        answer = "" if labels else text
        for label, following in zip(labels, [*labels[1:], None], strict=False):
            kind, body = (
                label[1].lower(),
                text[label.end() : following.start() if following else None].strip(),
            )
            if kind == "thought":
                thoughts.append(body)
            elif kind == "action":
                reply.calls.append(RawCall(body.strip("`'\"[] "), ""))
            elif kind == "action input" and reply.calls:
                reply.calls[-1] = RawCall(reply.calls[-1].name, _FENCE.sub("", body))
            else:  # whatever follows an observation that the model made up is made up too
                answer = text[label.end() :].strip() if kind == "final answer" else ""
                break
        reply.thought = "\n".join(filter(None, thoughts))
        reply.text, reply.blocks = reply.thought if reply.calls else answer, None


_PROTOCOLS = {protocol.name: protocol for protocol in (Protocol(), Functions(), Json(), React())}


def protocol_named(name: str) -> Protocol:
    if name not in _PROTOCOLS:
        raise DeclarationError(
            f"There is no protocol {name!r}.{did_you_mean(name, _PROTOCOLS)} Use: {listing(_PROTOCOLS)}."
        )
    return _PROTOCOLS[name]
