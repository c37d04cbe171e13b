"""Models' turns for tests."""

import json

from planner_client import Reply, ToolCall


def calling(name, /, **arguments):
    return Reply(calls=[ToolCall(name, arguments)])


def chat(*calls, label="call_1"):
    """An assistant message of Chat Completions, from (name, arguments). All its calls bear one id."""
    made = [{"id": label, "type": "function", "function": {"name": name, "arguments": given}} for name, given in calls]
    return {"role": "assistant", "content": None, "tool_calls": made}


def replies(turn):
    return [json.loads(message["content"]) for message in turn.to_messages("openai-chat")]


def last_reply(prompt):
    return json.loads(next(message.text for message in reversed(prompt.messages) if message.role == "tool"))


def repeat_output(prompt):
    return str(last_reply(prompt).get("output") or last_reply(prompt)["error"]["code"])


class Endless:
    """Makes the calls that `choose(turn)` gives, until it is told to answer."""

    def __init__(self, choose):
        self.choose, self.prompts = choose, []

    async def __call__(self, prompt):
        self.prompts.append(prompt)
        return "My best guess." if prompt.must_answer else self.choose(prompt.turn)
