"""Telling whether a LangChain message is a whole turn. LangChain completes streamed JSON that was cut off."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from langchain.agents.middleware import ModelResponse
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.tracers.context import register_configure_hook

from ..core.codec import NotJSON
from ..judging.schemas import parse_arguments
from ..providers.endings import MISSING, Ending, ending_of

_MARK = "executor_pool_stop_reason"
_NAMES = (_MARK, "finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_ALWAYS_GIVE_ONE = ("openai", "anthropic")
_REPEATED = re.compile(r"(.{3,40}?)\1+")  # merging chunks joins the reason that each of them gave


class Stream(BaseCallbackHandler):
    """Keeps calls' arguments as they were streamed, for servers that call a turn whole though it was cut off."""

    run_inline = True

    def __init__(self) -> None:
        self._pieces: dict[object, list[str]] = {}

    def on_chat_model_start(self, *args: Any, **kwargs: Any) -> None:
        self._pieces = {}  # other middleware may ask the model again

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **kwargs: Any) -> None:
        for piece in getattr(getattr(chunk, "message", None), "tool_call_chunks", ()):
            index = piece["index"]
            if index is None or (piece["name"] and piece["id"] and _is_json(self._pieces.get(index, ["{"]))):
                self._pieces[object()] = self._pieces.pop(index, [])  # some servers give all calls one index, or none
            self._pieces.setdefault(index, []).append(piece["args"] or "")

    def mark(self, response: ModelResponse[Any]) -> ModelResponse[Any]:
        """In the message, so that it is saved with the checkpoint."""
        if not all(map(_is_json, self._pieces.values())):
            for message in response.result:
                if isinstance(message, AIMessage) and stop_reason(message) is None:
                    message.response_metadata[_MARK] = "incomplete"
        return response


_stream: ContextVar[Stream | None] = ContextVar("executor_pool_stream", default=None)
register_configure_hook(_stream, inheritable=False)


@contextmanager
def watching() -> Iterator[Stream]:
    """Hears the models that are called within it."""
    token = _stream.set(stream := Stream())
    try:
        yield stream
    finally:
        _stream.reset(token)


def stop_reason(message: AIMessage) -> str | None:
    """The first reason that speaks against a whole turn, under whichever name the model's integration gives it."""
    facts = message.response_metadata
    given = [(facts.get("incomplete_details") or {}).get("reason"), *map(facts.get, _NAMES)]
    reasons = [_once(reason) for reason in given if reason and isinstance(reason, str)]
    if message.additional_kwargs.get("refusal"):
        return "refusal"
    if not reasons and facts.get("model_provider") in _ALWAYS_GIVE_ONE:
        return MISSING
    return next((reason for reason in reasons if ending_of(reason) is not Ending.WHOLE), None)


def _once(reason: str) -> str:
    return repeated[1] if (repeated := _REPEATED.fullmatch(reason)) else reason


def _is_json(pieces: list[str]) -> bool:
    try:
        parse_arguments("".join(pieces))
    except NotJSON:
        return False
    return True
