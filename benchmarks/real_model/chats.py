"""Chats under `serve`: streaming, things that the server refuses, and the Stop button."""

import asyncio
import io
from contextlib import aclosing

import httpx2
import openai
import pypdf
from PIL import Image as Picture
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.stage import Finding
from planner_client import Agent, Client, File, Image, Reply, Run, RunState, Stop, ToolCall
from tests.support.pool import Pool

from .convert import MODEL
from .server import Server

QUESTION = "What is the capital of France?"
PATIENCE = 300
# One sentence is an answer. Without the server's cache, the same request always gets the same one.
BRIEF = {"max_tokens": 64, "extra_body": {"cache_prompt": False, "stop": [".", "\n", "!", "?"]}}


async def chats(server: Server, pool: Pool) -> list[Finding]:
    example = [Reply(calls=[ToolCall("get_weather", {"city": "Oslo"})]), "It rains in Oslo."]
    http = httpx2.AsyncClient(trust_env=False, timeout=120)
    provider = OpenAIProvider(openai_client=openai.AsyncOpenAI(base_url=server.url, api_key="none", http_client=http))
    agents = [
        Agent(server.model([], **BRIEF), name="brief"),
        Agent(server.model([], stream=False, **BRIEF), name="unstreamed"),
        Agent(server.model(example, max_tokens=48, strict=True), name="calling", max_turns=2),
        Agent(server.model([], max_tokens=1000, extra_body={"ignore_eos": True}), name="endless"),
        Agent(OpenAIChatModel(MODEL, provider=provider, settings={"temperature": 0, **BRIEF}), name="pydantic-ai"),
    ]
    async with pool.client() as client, http:
        serving = asyncio.create_task(client.serve(agents, trace=print))
        try:
            return [
                await streamed(client),
                await streamed_call(client),
                await through_pydantic_ai(client),
                *[await refused(server, client, what, message) for what, message in refusable().items()],
                await interrupted(client),
            ]
        finally:
            serving.cancel()
            await asyncio.gather(serving, return_exceptions=True)


def chat(client: Client, name: str) -> Run:
    return client.run(name, allow=["get_weather"])


async def ask(run: Run, message: object, agent: str = "brief") -> RunState:
    await run.send(message, agent=agent)
    return await run.wait(PATIENCE)


async def pieces_of(run: Run, most: int | None = None) -> list[str]:
    """The text that a follower gets until the run stops."""
    pieces = []
    async with asyncio.timeout(PATIENCE), aclosing(run.events()) as events:
        async for event in events:
            pieces += [event.text] if event.kind == "text" else []
            if event.kind == "stop" or len(pieces) == most:
                break
    return pieces


async def streamed(client: Client) -> Finding:
    state = await ask(run := chat(client, "streamed"), QUESTION)
    twin, pieces = await ask(chat(client, "unstreamed"), QUESTION, "unstreamed"), await pieces_of(run)
    is_same = len(pieces) > 1 and ("".join(pieces), state.answer, state.tokens) == (
        twin.answer,
        twin.answer,
        twin.tokens,
    )
    measured = f"{len(pieces)} pieces and {state.tokens} tokens; unstreamed {twin.tokens} tokens"
    return Finding("a streamed answer", measured, "the same text and tokens as unstreamed", is_same)


async def streamed_call(client: Client) -> Finding:
    run = chat(client, "streamed-call")
    for city in ("Oslo", "Paris"):
        await ask(run, f"What is the weather in {city}?", "calling")
    ran = any([line.kind == "OBSERVATION" and "Rain in Paris" in line.text async for line in run.trace()])
    return Finding("a call that the model streamed", "ran" if ran else "none", "runs", ran)


async def through_pydantic_ai(client: Client) -> Finding:
    state = await ask(run := chat(client, "pydantic-ai"), QUESTION, "pydantic-ai")
    pieces = await pieces_of(run)
    is_streamed = len(pieces) > 1 and "".join(pieces) == state.answer
    return Finding("a pydantic-ai model", f"{state.stop} in {len(pieces)} pieces", "a streamed answer", is_streamed)


def refusable() -> dict[str, list]:
    Picture.new("RGB", (40, 30), "red").save(png := io.BytesIO(), "PNG")
    (writer := pypdf.PdfWriter()).add_blank_page(200, 200)
    writer.write(pdf := io.BytesIO())
    return {
        "a picture, which this model cannot take": [Image(png.getvalue(), "image/png"), QUESTION],
        "a PDF, which the server cannot take": [File(pdf.getvalue(), "blank.pdf"), QUESTION],
        "a paste of 600,000 characters": ["It rains. " * 60_000, QUESTION],
    }


async def refused(server: Server, client: Client, what: str, message: list) -> Finding:
    run, stops, statuses = chat(client, what.split()[1].strip(",")), [], []
    server.answered()
    for each in (message, "And that of Italy?"):
        stops.append((await ask(run, each)).stop)
        statuses.append(server.answered())
    is_told = any([line.kind == "NOTE" and "Left out" in line.text async for line in run.trace()])
    met = stops == [Stop.FINAL_ANSWER] * 2 and is_told and statuses[0] != "1 of HTTP 200"
    measured = "; then ".join(f"{stop} after {said}" for stop, said in zip(stops, statuses, strict=True))
    return Finding(what, measured, "refused, noted, and both messages answered", met)


async def interrupted(client: Client) -> Finding:
    run = chat(client, "interrupted")
    await run.send("Tell a long story.", agent="endless")
    seen = "".join(await pieces_of(run, most=5))
    await run.interrupt()
    state = await run.wait(PATIENCE)
    kept = "".join(message.text for message in await run.messages() if message.role == "assistant")
    after = await ask(run, QUESTION)
    met = state.stop is Stop.INTERRUPTED and kept.startswith(seen) and state.tokens > 0 and bool(after.answer)
    measured = f"{state.stop} with {len(kept)} characters kept and {state.tokens} tokens counted; then {after.stop}"
    return Finding("`interrupt` in the middle of a story", measured, "the text stays, and the chat goes on", met)
