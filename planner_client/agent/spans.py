"""One OpenTelemetry trace for each message, in the conventions for generative AI.

The span `invoke_agent` lies under the one in which the message was sent. The model's requests and the workers' attempts
lie under it. No span holds a message's words, or an error's, since those may have a secret in them.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ..core.codec import present
from ..core.tracing import context_of, current_trace, tracer
from ..providers.formats import Reply
from .steps import Head
from .traits import traits_of


class AgentSpan:
    """Lasts while one process works on one message."""

    def __init__(self, agent: str, run_id: str, planner: str) -> None:
        self._tracer, self._name = tracer("planner_client"), f"invoke_agent {agent}"
        self._attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": agent,
            "gen_ai.conversation.id": run_id,
            "executor_pool.planner": planner,
        }
        self._span: Any = None
        self._trace: dict[str, str] | None = None

    @contextmanager
    def current(self, head: Head) -> Iterator[None]:
        """A message that was sent in no span starts a trace. The head keeps it, for whichever process goes on."""
        if self._tracer is None:
            yield
            return
        from opentelemetry.trace import use_span

        if self._span is None or head.get("trace") != self._trace:
            self.end()
            self._span = self._tracer.start_span(self._name, context_of(head.get("trace")), attributes=self._attributes)
        with use_span(self._span, record_exception=False, set_status_on_exception=False):
            self._trace = head["trace"] = head.get("trace") or current_trace()
            yield

    def end(self, stop: str | None = None, error: str | None = None) -> None:
        if span := self._span:
            span.set_attributes(present(**{"executor_pool.stop": stop}))
            _end(span, error)
        self._span = None


@contextmanager
def model_span(model: object, billed: Callable[[], Reply]) -> Iterator[None]:
    """For one request. `billed` gives its reply, or as much of it as has come."""
    if (started := tracer("planner_client")) is None:
        yield
        return
    from opentelemetry.trace import SpanKind, use_span

    traits = traits_of(model)
    provider, name = traits.provider, traits.name
    known = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": provider, "gen_ai.request.model": name}
    span = started.start_span(f"chat {name}" if name else "chat", kind=SpanKind.CLIENT, attributes=present(**known))
    fault = None
    try:
        with use_span(span, record_exception=False, set_status_on_exception=False):
            yield
    except Exception as error:
        fault = type(error).__name__
        raise
    finally:
        reply = billed()
        span.set_attribute("gen_ai.usage.input_tokens", reply.input_tokens)
        span.set_attribute("gen_ai.usage.output_tokens", reply.output_tokens)
        if reply.stop_reason:
            span.set_attribute("gen_ai.response.finish_reasons", [reply.stop_reason.partition(":")[0]])
        _end(span, fault)


def _end(span: Any, error: str | None) -> None:
    from opentelemetry.trace import StatusCode

    if error:
        span.set_attribute("error.type", error)
        span.set_status(StatusCode.ERROR)
    span.end()
