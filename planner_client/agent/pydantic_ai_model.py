"""Asking a pydantic-ai model. Only an agent that has one imports this."""

from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from typing import Any, cast

from pydantic_ai.direct import model_request, model_request_stream
from pydantic_ai.exceptions import ContentFilterError, FallbackExceptionGroup, ModelAPIError, UnexpectedModelBehavior
from pydantic_ai.messages import PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from ..core.codec import clean, digest
from ..providers.definitions import portable
from ..providers.endings import MISSING
from ..providers.formats import Reply, arguments_text
from ..providers.pydantic_ai_messages import messages_of, reply_of
from .prompt import Prompt, hints_of
from .traits import Traits


class PydanticAIModel:
    """The model's own `settings` apply to each request."""

    def __init__(self, model: Any) -> None:
        self._model = cast(Model, model)
        self._settings: dict[str, Any] = dict(model.settings or {})
        self._traits = Traits(
            source=digest("pydantic-ai", type(model).__name__, model.model_name),
            provider=model.system,
            name=model.model_name,
            max_tokens=self._settings.get("max_tokens"),
            unasked=self._unasked,
        )

    def _unasked(self, prompt: Prompt) -> dict[str, Any]:
        fields: dict[str, Any] = {"tool_choice": "none"} if prompt.must_answer else {}
        if hints_of(prompt).is_chat:
            fields |= {"stream": True} if "cache" in self._settings else {"cache": True, "stream": True}
        return {name: value for name, value in fields.items() if name not in hints_of(prompt).without}

    async def __call__(self, prompt: Prompt) -> Reply:
        try:
            return await self._reply(prompt)
        except FallbackExceptionGroup as group:  # the last model's error says best whether to try again
            raise next((each for each in group.exceptions[::-1] if isinstance(each, ModelAPIError)), group) from None
        except ContentFilterError:
            return Reply(stop_reason="content_filter")
        except ModelAPIError:
            raise
        except UnexpectedModelBehavior as error:
            return Reply(stop_reason=clean(f"error: {error.message}", 500))

    async def _reply(self, prompt: Prompt) -> Reply:
        settings, messages = self._unasked(prompt), messages_of(prompt.messages, prompt.instructions)
        streams = settings.pop("stream", False)
        tools = [
            ToolDefinition(name=tool.name, description=tool.description, parameters_json_schema=portable(tool.schema))
            for tool in prompt.tools
        ]
        request: dict[str, Any] = {
            "model_settings": settings or None,
            "model_request_parameters": ModelRequestParameters(function_tools=tools),
        }
        async with AsyncExitStack() as stack:
            stream = None
            if streams:
                with suppress(NotImplementedError, AssertionError):  # how a model says that it cannot stream
                    stream = await stack.enter_async_context(model_request_stream(self._model, messages, **request))
            if stream is None:
                return reply_of(await model_request(self._model, messages, **request))
            try:
                async for event in stream:
                    if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
                        prompt.write(event.part.content)
                    elif isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
                        prompt.write(event.delta.content_delta)
            except BaseException:
                response = stream.get()
                so_far = reply_of(response)
                wrote = [response.thinking or "", so_far.text, *map(arguments_text, so_far.calls)]
                hints_of(prompt).report(replace(so_far, text="".join(wrote), calls=()))
                raise
        reply = reply_of(stream.get())
        # The framework takes a stream of Chat Completions that breaks off for a whole one.
        is_chat_completion = any(kind.__name__ == "OpenAIStreamedResponse" for kind in type(stream).__mro__)
        return replace(reply, stop_reason=MISSING) if is_chat_completion and not reply.stop_reason else reply
