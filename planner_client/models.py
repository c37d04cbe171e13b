"""Ready models for an `Agent`. Each takes the SDK's client, sync or async, so no SDK is imported here."""

from collections.abc import AsyncIterable, Callable
from dataclasses import replace
from json import JSONDecodeError
from typing import Any

from .agent.agent import invoke
from .agent.prompt import Prompt, hints_of
from .agent.traits import Traits
from .agent.usage import chars_in
from .core.codec import digest
from .core.errors import ConfigError
from .providers.compatible import CompatibleServer, dropped_messages
from .providers.formats import Format, Json, Reply, read_turn
from .providers.history import open_container
from .providers.streams import STREAMS

__all__ = ["AnthropicMessages", "OpenAIChat", "OpenAIResponses", "Scripted"]

_MAX_TOKENS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


class _Provider:
    _format: Format
    _max_tokens: int | None = None

    def __init__(self, sdk: Any, model: str, *, strict: bool = False, **options: Any) -> None:
        """`options`, such as `temperature`, go into every request. Any `tools` among them are added to the run's.

        `strict` has the provider hold the model to each tool's schema, where that schema allows it. A run that gets its
        messages through `send` streams, and no other does, unless `stream` says otherwise.
        """
        self._sdk, self._strict, self._tools = sdk, strict, list(options.pop("tools", ()))
        self._stream: bool | None = options.pop("stream", None)
        self._max_tokens = next((options[name] for name in _MAX_TOKENS if name in options), self._max_tokens)
        self._options = {"model": model, **options}
        host = getattr(getattr(sdk, "base_url", None), "host", None)
        host = host if isinstance(host, str) else ""
        self._server = CompatibleServer(host, model)
        self._source = digest(repr((model, host, strict, self._tools, options.get("system"))))

    @property
    def _traits(self) -> Traits:
        provider, name = self._format.partition("-")[0], self._options["model"]
        return Traits(
            source=self._source, provider=provider, name=name, max_tokens=self._max_tokens, unasked=self._unasked
        )

    def _unasked(self, prompt: Prompt) -> list[str]:
        """The fields that this request gets of our own accord, other than those that the server has refused."""
        return [name for name in self._extras(prompt) if name not in hints_of(prompt).without]

    def _extras(self, prompt: Prompt) -> Json:
        """The one whose loss matters least comes first."""
        no_tools = {"type": "none"} if self._format == "anthropic" else "none"
        extras: Json = {"tool_choice": no_tools} if prompt.must_answer else {}
        return extras | ({"stream": True} if self._stream is None and hints_of(prompt).is_chat else {})

    def _streams(self, prompt: Prompt) -> bool:
        return (
            hints_of(prompt).is_chat and "stream" not in hints_of(prompt).without
            if self._stream is None
            else self._stream
        )

    async def _ask(self, create: Callable[..., Any], prompt: Prompt, **request: Any) -> Any:
        # The tools stay in a last request, because a provider may refuse past calls without them.
        request["tools"] = prompt.to_tools(self._format, strict=self._strict) + self._tools
        request["stream"] = streams = self._streams(prompt)
        request = {name: value for name, value in request.items() if value}
        extras = {name: value for name, value in self._extras(prompt).items() if name not in hints_of(prompt).without}
        response = await invoke(create, **request | self._options | extras)
        if streams:
            response = await self._gathered(response, prompt)
        # The SDKs return a body that is not JSON as text, which would pass for the model's answer.
        return Reply(stop_reason="error: the response was not JSON") if isinstance(response, str) else response

    async def _gathered(self, chunks: Any, prompt: Prompt) -> Any:
        stream = STREAMS[self._format](prompt.write)
        try:
            if isinstance(chunks, AsyncIterable):
                async with chunks:  # type: ignore[attr-defined]
                    async for chunk in chunks:
                        stream.add(chunk)
            else:
                with chunks:
                    await invoke(list, map(stream.add, chunks))
        except JSONDecodeError:
            return replace(stream.so_far(), stop_reason="error: a chunk of the stream was not JSON")
        finally:
            hints_of(prompt).report(stream.so_far())
        return stream.response()


class OpenAIChat(_Provider):
    """Chat Completions, from a compatible server that the client's `base_url` names.

    For OpenAI itself use `OpenAIResponses`: its newer models take tools here only with their reasoning turned off.
    """

    _format = "openai-chat"

    def _extras(self, prompt: Prompt) -> Json:
        wants_usage = self._streams(prompt) and "stream_options" not in self._options
        usage = {"stream_options": {"include_usage": True}} if wants_usage else {}
        return usage | super()._extras(prompt)

    def _unasked(self, prompt: Prompt) -> list[str]:
        plain = replace(prompt, messages=[replace(message, attachments=()) for message in prompt.messages])
        stand_ins = self._server.stand_ins(plain.to_messages(self._format))
        return super()._unasked(prompt) + [name for name in stand_ins if name not in hints_of(prompt).without]

    async def __call__(self, prompt: Prompt) -> Any:
        messages = prompt.to_messages(self._format)
        self._server.adapt(messages, hints_of(prompt).without)
        system = [{"role": "system", "content": prompt.instructions}] if prompt.instructions else []
        response = await self._ask(self._sdk.chat.completions.create, prompt, messages=system + messages)
        if dropped_messages(response, lambda: chars_in(prompt, files=False)):
            reason = "model_context_window_exceeded: the server dropped part of the prompt"
            return replace(read_turn(response), stop_reason=reason)
        return response


class OpenAIResponses(_Provider):
    """A model behind OpenAI's Responses API, asked through the SDK client that you give it."""

    _format = "openai-responses"

    async def __call__(self, prompt: Prompt) -> Any:
        request = {"instructions": prompt.instructions, "input": prompt.to_messages(self._format)}
        return await self._ask(self._sdk.responses.create, prompt, **request)


class AnthropicMessages(_Provider):
    """`max_tokens`, which the API requires, is 4,096 unless it is given. In a chat it asks for the prompt's cache."""

    _format, _max_tokens = "anthropic", 4096

    def _extras(self, prompt: Prompt) -> Json:
        extras = super()._extras(prompt)
        extras.pop("stream", None)  # every such server streams, and the SDK refuses a long turn that does not
        if container := open_container(prompt.messages):
            own = self._options.get("container")  # it may name skills
            extras["container"] = {**own, "id": container} if isinstance(own, dict) else container
        wants_cache = hints_of(prompt).is_chat and "cache_control" not in self._options
        return extras | ({"cache_control": {"type": "ephemeral"}} if wants_cache else {})

    async def __call__(self, prompt: Prompt) -> Any:
        request = {"system": prompt.instructions, "messages": prompt.to_messages(self._format)}
        return await self._ask(self._sdk.messages.create, prompt, **request, max_tokens=self._max_tokens)


class Scripted:
    """No model at all: it plays back its turns, for tests and examples.

    A turn is a `Reply`, a final answer, a provider's message, or a function from the `Prompt` to one of these.
    It goes by the run's turn number, so a resumed run finds its place in any process.
    """

    def __init__(self, *turns: Reply | str | Callable[[Prompt], Any] | Any) -> None:
        self._turns = turns

    async def __call__(self, prompt: Prompt) -> Any:
        if prompt.turn > len(self._turns):
            raise ConfigError(f"The script has {len(self._turns)} turns, and was asked for turn {prompt.turn}.")
        turn = self._turns[prompt.turn - 1]
        return await invoke(turn, prompt) if callable(turn) else turn
