"""One trace for a message."""

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from planner_client import Agent, Reply
from planner_client.models import Scripted
from tests.support.processes import eventually

from .chats import ask, serving
from .turns import calling


@pytest.fixture
def exporter(monkeypatch):
    """Without setting the process's provider, which could not be undone."""
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return exporter


@pytest.mark.parametrize("has_span", [True, False], ids=["sent in a span", "sent in none"])
async def test_a_message_has_one_trace_across_a_pause(client, run, operator, exporter, has_span):
    def fail(prompt):
        raise KeyError(prompt.messages[-1].text)

    model = Scripted(calling("refund", order="A1"), Reply("Done.", input_tokens=7, output_tokens=3), fail)
    async with serving(client, Agent(model, name="desk")):
        request = trace.get_tracer("web").start_span("request") if has_span else trace.INVALID_SPAN
        with trace.use_span(request, end_on_exit=True):
            (pending,) = (await ask(run, "Refund it", agent="desk")).pending
        await operator.approve(pending)
        await run.wait(30)
        await ask(run, "Private words")
        await eventually(lambda: [span.name for span in exporter.get_finished_spans()].count("invoke_agent desk") == 3)
    *spans, failed, last = [span for span in exporter.get_finished_spans() if span.name != "request"]

    assert [span.name for span in spans] == ["chat", "invoke_agent desk"] * 2
    (trace_id,) = {span.context.trace_id for span in spans}
    assert (trace_id == request.get_span_context().trace_id) == has_span
    assert [span.parent.span_id for span in spans[::2]] == [span.context.span_id for span in spans[1::2]]
    assert spans[2].attributes["gen_ai.usage.output_tokens"] == 3
    assert spans[3].attributes["gen_ai.conversation.id"] == run.id
    (call,) = await client._store.run("read", {"ids": [pending]})
    assert call["input"]["trace"]["traceparent"].split("-")[1:3] == [
        f"{trace_id:032x}",
        f"{spans[1].context.span_id:016x}",
    ]

    assert failed.context.trace_id == last.context.trace_id != trace_id
    assert (failed.attributes["error.type"], last.attributes["error.type"]) == ("KeyError", "model_error")
    assert "Private" not in failed.to_json() + last.to_json()
