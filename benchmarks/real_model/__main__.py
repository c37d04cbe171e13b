"""python -m benchmarks.real_model: exits with 1 if the server refused a request or a run could not go on."""

import argparse
import asyncio
import shutil
import sys
from collections.abc import Iterator

import openai

from benchmarks.stage import Finding, print_findings, stage
from planner_client import Agent, Reply, Stop, SyncClient, ToolCall

from .chats import chats
from .convert import MODEL
from .server import Server

GOAL = "What is the weather in Oslo?"


def turn(arguments: str, name: str = "get_weather", reason: str = "tool_calls") -> dict:
    call = {"id": "", "type": "function", "function": {"name": name, "arguments": arguments}}
    return {"choices": [{"finish_reason": reason, "message": {"role": "assistant", "tool_calls": [call]}}]}


CUT_OFF = turn('{"city": "Os', reason="length")
ODD_TURNS = {
    "empty arguments": [turn("")],
    "arguments that were cut off": [CUT_OFF],
    "arguments in a code fence, then a list, then a made-up tool": [
        turn('```json\n{"city": "Oslo"}\n```'),
        turn("[1]"),
        turn("{}", name="multi_tool_use.parallel"),
    ],
    "an empty turn, then repeats until a nudge": [Reply(), *[turn('{"city": "Oslo"}')] * 3],
    "an output that overflows the context": [turn('{"year": 2020}', name="almanac")],
}


def control(server: Server) -> Finding:
    """Without this, a lenient server would pass everything below."""
    reply = {"role": "tool", "tool_call_id": "", "content": "Rejected."}
    messages = [{"role": "user", "content": GOAL}, CUT_OFF["choices"][0]["message"], reply]
    try:
        server.sdk.chat.completions.create(model=MODEL, messages=messages, max_tokens=1)
    except openai.APIStatusError as error:
        return Finding("control: cut-off arguments sent as they came", f"HTTP {error.status_code}", "refused", True)
    return Finding("control: cut-off arguments sent as they came", "HTTP 200", "refused", False)


def odd_turns(server: Server, client: SyncClient) -> Iterator[Finding]:
    for number, (what, first) in enumerate(ODD_TURNS.items()):
        server.statuses.clear()
        agent = Agent(server.model(first, max_tokens=32), max_turns=len(first) + 1)
        try:
            stop = str(client.run(f"odd-{number}").start(agent, GOAL, trace=print).stop)
        except openai.APIStatusError as error:
            stop = None
            print(error)
        went_on = bool(stop and server.statuses[200])
        yield Finding(what, f"{stop}; {server.answered()}", "the run goes on", went_on)


def real_call(server: Server, client: SyncClient) -> Finding:
    """So small a model calls a tool only once its history holds an example."""
    example = [Reply(calls=[ToolCall("get_weather", {"city": "Oslo"})]), "It rains in Oslo."]
    run = client.run("real-call", allow=["get_weather"])
    agent = Agent(server.model(example, max_tokens=48, strict=True), max_turns=2)
    run.start(agent, GOAL, trace=print)
    run.resume(agent, "What is the weather in Paris?", trace=print)
    ran = any(line.kind == "OBSERVATION" and "Rain in Paris" in line.text for line in run.trace())
    return Finding("a call that the model wrote itself, with strict tools", "ran" if ran else "none", "runs", ran)


def cut_answer(server: Server, client: SyncClient) -> Finding:
    state = client.run("cut").start(Agent(server.model([], max_tokens=3)), "Tell a long story.", trace=print)
    measured = f"{state.stop} after {state.turns} turns"
    return Finding(
        "an answer that three tokens a turn cannot hold", measured, "not final", state.stop is Stop.MODEL_ERROR
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama-server", default="llama-server", help="The program, if it is not on PATH.")
    if not (program := shutil.which(parser.parse_args().llama_server)):
        parser.error("llama-server was not found. Install llama.cpp, or name the program with --llama-server.")
    with stage() as (pool, _):
        server = Server(pool, program)
        pool.worker("benchmarks.real_model.tools")
        with pool.sync_client() as client:
            findings = [
                control(server),
                *odd_turns(server, client),
                real_call(server, client),
                cut_answer(server, client),
            ]
        findings += asyncio.run(chats(server, pool))
    print_findings(findings)
    return int(not all(finding.met for finding in findings))


if __name__ == "__main__":
    sys.exit(main())
