"""Providers that refuse an attachment, and any other thing at random."""

import json
from random import Random

import pytest

from planner_client import Agent, File, Image
from tests.planners import providers
from tests.planners.servers import IN_STREAM, Server, call, notes, parts, say, size

from .tools import pdf, picture

MOST_REQUESTS = 30
"""Of one turn, with the loop's own two more for a turn that failed."""


def kinds(request):
    return [part["type"] for part in parts(request)]


async def test_a_refused_pdf_is_left_out_with_a_note_and_pictures_are_still_shown(run):
    server = Server(lambda request: 400 if "file" in kinds(request) else None)
    agent = Agent(server.model())
    assert await say(run, agent, ["Look", File(pdf(1), "bill.pdf"), Image(picture(), "image/png")]) == "Fine."
    server.requests.clear()
    assert await say(run, agent, ["And", Image(picture(color="blue"), "image/png")]) == "Fine."
    assert [kinds(request) for request in server.requests] == [["image_url"] * 2]
    assert "You are not shown the file" in server.shown()
    assert await notes(run) == ["Left out of the model's request: the file bill.pdf."]


@pytest.mark.parametrize(
    ("model", "kind"), [("gemini-9", "image_url"), ("mistral-large", "document_url"), ("m", "file")]
)
async def test_a_pdf_goes_in_the_part_that_the_server_takes(run, model, kind):
    server = Server()
    await say(run, Agent(server.model(model)), File(pdf(1), "bill.pdf"))
    (part,) = parts(server.requests[0])
    assert part.keys() == {"type", kind} and part["type"] == kind
    assert isinstance(part[kind], str) == (kind == "document_url") and "data:application/pdf;base64," in str(part[kind])


async def test_a_wrong_key_does_not_cost_a_chat_its_files(run):
    server = Server(lambda request: 401)
    assert (await say(run, Agent(server.model()), File(pdf(1), "bill.pdf"))).status_code == 401
    server.refuses = lambda request: None
    assert await say(run, Agent(server.model()), "Well?") == "Fine." and kinds(server.taken[-1]) == ["file"]


def fussy(random):
    """Up to three faults, each reported in a way of its own and in no known words."""
    limit, field = random.choice([3000, 9000, 30_000]), random.choice(["stream_options", "stream"])
    faults = [
        lambda request: size(request) > limit,
        lambda request: "file" in kinds(request),
        lambda request: "image_url" in kinds(request),
        lambda request: field in request,
        lambda request: "poison" in json.dumps(request["messages"]),
        lambda request: any("reasoning" in message for message in request["messages"]),
    ]
    ways = [400, 401, 402, 403, 404, 408, 413, 415, 422, 429, 500, 502, 503, *IN_STREAM]
    chosen = [(fault, random.choice(ways)) for fault in random.sample(faults, random.randint(1, 3))]

    def refuses(request):
        as_text = [{**each, "content": each["content"] and str(each["content"])} for each in request["messages"]]
        providers.vllm({"tools": [], "messages": as_text})
        return next((way for fault, way in chosen if fault(request)), None)

    def says(request):
        last = str(request["messages"][-1]["content"])
        if last.endswith("Use a tool"):
            return call("screenshot", color="red")
        return {"content": "poison" if last.endswith("Swear") else "Fine.", "reasoning": "Hm."}

    return Server(refuses, says)


@pytest.mark.parametrize("seed", range(12))
async def test_the_next_plain_message_is_always_answered(run, seed):
    random = Random(seed)
    server = fussy(random)
    agent = Agent(server.model())
    for _ in range(3):
        photo = Image(picture(color=f"#{random.getrandbits(24):06x}"), "image/png")
        odd = ["word " * random.choice([500, 5000, 120_000]), File(pdf(1), "a.pdf"), photo, "poison"]
        await say(run, agent, random.choice([*odd, "Use a tool", "Swear"]))
        server.requests.clear()
        assert await say(run, agent, "Plain") == "Fine."
        assert len(server.requests) <= MOST_REQUESTS and "Plain" in server.shown()
