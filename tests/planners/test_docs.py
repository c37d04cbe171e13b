import ast
import asyncio
import inspect
import re
import runpy
import sys

import pytest
from agents.testing import ScriptedModel, assistant_message, function_call

from tests.support.processes import ROOT

from .test_frameworks import fake, pydantic_agent
from .test_sdks import RESPONSES, provider
from .turns import chat

PAGE = (ROOT / "docs/planners.md").read_text()


async def run_blocks(page, scope):
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        started = eval(compile(block, "page.md", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), scope)
        if inspect.isawaitable(started):
            await started


async def test_the_examples_of_conversations_run(client, capsys):
    scope = {"client": client, "model": lambda prompt: "On its way."}
    await run_blocks((ROOT / "docs/conversations.md").read_text(), scope)
    await asyncio.wait([scope["planners"]])
    assert capsys.readouterr().out == "On its way."


async def test_the_examples_on_the_page_run(served, client):
    calls, answer = RESPONSES["openai-responses"]
    book = ("book", {"seat": "1A"})
    scope = {
        "client": client,
        "MODEL": "m",
        "sdk": provider("openai-responses", [calls, answer, calls, answer, answer, answer], is_async=True)[0],
        "saved_message": chat(book),
        "chat_model": fake([book]),
        "pydantic_model": pydantic_agent(book).model,
        "agents_model": ScriptedModel([[function_call(*book, call_id="c1")], [assistant_message("Done.")]]),
    }
    await run_blocks(PAGE, scope)
    runs = [effect["run"] for effect in served.effects("done") if effect["run"].startswith("ticket-")]
    assert runs == [f"ticket-{number}" for number in (1, 1, 2, 3, 5, 6, 7)]


def play(example, monkeypatch, capsys, *flags):
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr(sys, "argv", [example, *flags])
    runpy.run_path(str(ROOT / f"examples/{example}.py"), run_name="__main__")
    return capsys.readouterr().out


@pytest.mark.parametrize(
    ("example", "shown"),
    [
        ("weather", re.search(r"^weather .*final_answer\n", PAGE, re.DOTALL | re.MULTILINE)[0]),
        ("damaged_order", "final_answer after 5 turns: Your replacement, S-A1042, arrives on Friday."),
        ("manager", "Take the 09:10 for €54, and stay at Lyon Riverside for €95."),
    ],
    ids=lambda value: value.split()[0],
)
def test_an_example_runs_on_a_model_that_it_calls_scripted(example, shown, monkeypatch, capsys):
    output = play(example, monkeypatch, capsys)
    assert output.startswith("Using a scripted model")
    assert shown in output


@pytest.mark.parametrize(
    ("flag", "format", "sdk"), [("openai", "openai-responses", "OpenAI"), ("anthropic", "anthropic", "Anthropic")]
)
def test_an_example_takes_a_real_model_by_a_flag(flag, format, sdk, monkeypatch, capsys):
    made, requests = provider(format, RESPONSES[format][1:])
    monkeypatch.setattr(f"{flag}.{sdk}", lambda: made)
    output = play("weather", monkeypatch, capsys, "--model", f"{flag}:some:model")
    assert "scripted" not in output
    assert requests[0]["model"] == "some:model"
