"""A server of Chat Completions behind the real SDK, which refuses what a test tells it to."""

import json

import httpx2
import openai

from planner_client.models import OpenAIChat

USAGE = {"prompt_tokens": 100, "completion_tokens": 10}
IN_STREAM = ("error event", "broken off", "error as the reason", "cut chunk")


def events(*chunks):
    lines = (f"data: {each if isinstance(each, str) else json.dumps(each)}\n\n" for each in chunks)
    return httpx2.Response(200, content="".join(lines), headers={"content-type": "text/event-stream"})


def delta(reason=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": reason}]}


def sdk_for(respond):
    http = httpx2.AsyncClient(transport=httpx2.MockTransport(respond))
    return openai.AsyncOpenAI(api_key="none", base_url="http://127.0.0.1/v1", http_client=http, max_retries=0)


class Server:
    """`refuses(request)` gives None, a status, one of `IN_STREAM`, or a whole response."""

    def __init__(self, refuses=lambda request: None, says=lambda request: {"content": "Fine."}, **extra):
        self.refuses, self.says, self.extra = refuses, says, extra
        self.requests, self.taken = [], []
        self.sdk = sdk_for(self._respond)

    def model(self, name="m", **options):
        return OpenAIChat(self.sdk, name, **options)

    def shown(self):
        """The messages of the last request that was answered, as one text."""
        return json.dumps(self.taken[-1]["messages"])

    def _respond(self, sent):
        self.requests.append(request := json.loads(sent.content))
        if how := self.refuses(request):
            return how if isinstance(how, httpx2.Response) else self._refusal(how, request)
        self.taken.append(request)
        message = {"role": "assistant", **self.says(request)}
        whole = {"id": "c", "object": "chat.completion", "created": 1, "model": "m", "usage": USAGE, **self.extra}
        if request.get("stream"):
            calls = [{"index": at, **call} for at, call in enumerate(message.pop("tool_calls", ()))]
            return events(delta(**message, tool_calls=calls), {**whole, **delta("stop")}, "[DONE]")
        return httpx2.Response(
            200, json={**whole, "choices": [{"index": 0, "finish_reason": "stop", "message": message}]}
        )

    def _refusal(self, how, request):
        error = {"error": {"message": "Nein."}}
        if how not in IN_STREAM or not request.get("stream"):
            return httpx2.Response(200 if how in IN_STREAM else how, json=error)
        ends = {"error event": [error], "error as the reason": [delta("error")], "cut chunk": ['{"choi']}
        return events(delta(content="Hal"), *ends.get(how, []))


def call(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"tool_calls": [{"id": "call00001", "type": "function", "function": function}]}


def parts(request):
    lists = (message["content"] for message in request["messages"] if isinstance(message["content"], list))
    return [part for each in lists for part in each if part["type"] != "text"]


def size(request):
    return len(json.dumps(request["messages"]))


async def say(run, agent, message):
    """One message of a chat, with one try. It returns the answer, or the provider's error."""
    await run.send(message)
    try:
        return (await run.resume(agent)).answer
    except openai.APIError as error:
        return error


async def notes(run):
    return [line.text async for line in run.trace() if line.text.startswith("Left out")]
