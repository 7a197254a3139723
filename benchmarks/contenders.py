"""Toolweave and its peers, each in its best set-up, with the same tools."""

import asyncio
import base64
import collections
import contextlib
import gc
import json
import os
import sys
import uuid
from typing import Annotated

from harness import timed

ROUNDS = 2000
TOOL_SECONDS, SEARCH_SECONDS = 0.2, 1.0
balances, locks = collections.Counter(), collections.defaultdict(asyncio.Lock)


def fetch_blocking(number: int) -> str:
    """Fetch a document."""
    return "data: " + base64.b64encode(os.urandom(750)).decode()


async def fetch(number: int) -> str:
    """Fetch a document."""
    return fetch_blocking(number)


async def read(label: str, inputs: list[str]) -> str:
    """Look something up, from the results of other calls."""
    await asyncio.sleep(TOOL_SECONDS)
    return f"result of {label}" if all(given.startswith("result of ") for given in inputs) else "WRONG"


async def search(label: str, inputs: list[str]) -> str:
    """Look something up, slowly."""
    await asyncio.sleep(SEARCH_SECONDS - TOOL_SECONDS)
    return await read(label, inputs)


async def write(label: str, key: str, inputs: list[str]) -> str:
    """Update a record. Two updates of one record at once lose one of them."""
    before = balances[key]
    result = await read(label, inputs)
    lost, balances[key] = balances[key] != before, before + 1
    return "WRONG" if lost else result


async def write_with_lock(label: str, key: str, inputs: list[str]) -> str:
    """Update a record, under a lock of its own."""
    async with locks[key]:
        return await write(label, key, inputs)


TOOLS = {"load": [fetch], "task": [read, search, write, write_with_lock]}


def chat_openai(url, **settings):
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model="scripted", base_url=url, api_key="unused", **settings)


async def toolweave(stack, url, db, tools, *, writes=False, blocking=False, sync_tool=False, streaming=False):
    from toolweave import Workflow, tool

    declared = [tool(read, reads="catalog"), tool(search, reads="web"), tool(write, writes="record:{key}")]
    if tools == TOOLS["load"]:
        access = {"writes": "document:{number}"} if writes else {"readonly": True}
        declared = [tool(fetch_blocking if sync_tool else fetch, name="fetch", **access)]
    model = chat_openai(url, **({"streaming": True} if streaming else {}))
    flow = Workflow("bench", model=model, tools=declared, db=db, max_rounds=ROUNDS)

    async def run(text):
        ended = flow.run(text) if blocking else await flow.arun(text)
        return ended.output or ended.error

    return run


async def saver_for(stack, db, ours):
    if ours:
        from toolweave.state import SqlSaver

        return SqlSaver(db)
    if db.startswith("sqlite"):
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

        return await stack.enter_async_context(
            AsyncSqliteSaver.from_conn_string(db.removeprefix("sqlite:///"))
        )
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

    saver = await stack.enter_async_context(AsyncPostgresSaver.from_conn_string(db))
    await saver.setup()
    return saver


async def langchain(stack, url, db, tools, *, delta=False, our_saver=False):
    from langchain.agents import AgentState, create_agent
    from langgraph.channels import DeltaChannel
    from langgraph.graph.message import _messages_delta_reducer  # its fastest reducer has no public name

    class DeltaState(AgentState):
        messages: Annotated[list, DeltaChannel(_messages_delta_reducer)]

    saver = await saver_for(stack, db, our_saver)
    agent = create_agent(
        chat_openai(url), tools, checkpointer=saver, state_schema=DeltaState if delta else None
    )

    async def run(text):
        config = {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": 10 * ROUNDS}
        state = await agent.ainvoke(
            {"messages": [{"role": "user", "content": text}]}, config, durability="sync"
        )
        return state["messages"][-1].text

    return run


async def pydantic_ai(stack, url, db, tools, *, dbos=False):
    from pydantic_ai import Agent, UsageLimits
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("scripted", provider=OpenAIProvider(base_url=url, api_key="unused"))
    capabilities = []
    if dbos:
        from dbos import DBOS
        from pydantic_ai.durable_exec.dbos import DBOSDurability

        DBOS(config={"name": "bench", "system_database_url": db, "enable_otlp": False, "log_level": "ERROR"})
        capabilities, tools = [DBOSDurability()], [DBOS.step()(function) for function in tools]
    agent = Agent(model, name="bench", tools=tools, capabilities=capabilities)

    async def run(text):
        return (await agent.run(text, usage_limits=UsageLimits(request_limit=None))).output

    if dbos:
        run = DBOS.workflow()(run)
        DBOS.launch()
    return run


async def openai_agents(stack, url, db, tools):
    from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
    from openai import AsyncOpenAI

    set_tracing_disabled(True)
    model = OpenAIChatCompletionsModel("scripted", AsyncOpenAI(base_url=url, api_key="unused"))
    agent = Agent(name="bench", model=model, tools=[function_tool(function) for function in tools])

    async def run(text):
        return (await Runner.run(agent, text, max_turns=ROUNDS)).final_output

    return run


async def main(name, url, db, tools="load", collect_every=None, **options):
    if collect_every:
        gc.set_threshold(collect_every)
    async with contextlib.AsyncExitStack() as stack:
        run = await globals()[name](stack, url, db, TOOLS[tools], **options)
        while line := await asyncio.to_thread(sys.stdin.readline):
            seconds, each = await timed(asyncio.gather(*(timed(run(text)) for text in json.loads(line))))
            print(json.dumps([seconds, *zip(*each, strict=True)]), flush=True)


if __name__ == "__main__":
    asyncio.run(main(**json.loads(sys.argv[1])))
