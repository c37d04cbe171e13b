"""An OpenTelemetry span for each attempt, under the span in which the planner submitted the call."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from planner_client.core.codec import present
from planner_client.core.tracing import context_of, tracer

from ..tools.signals import WaitsForCalls
from .attempt import Attempt

Guard = Callable[[Attempt], AbstractContextManager[object]]


def traced(guard: Guard) -> Guard:
    """`guard` itself, unless the process has set a tracer provider by now."""
    if (started := tracer("executor_pool")) is None:
        return guard
    from opentelemetry import trace

    @contextmanager
    def in_span(attempt: Attempt) -> Iterator[None]:
        ctx = attempt.ctx
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": ctx.tool,
            "executor_pool.action": ctx.action_id,
            "executor_pool.attempt": ctx.attempt,
            "executor_pool.planner": ctx.planner,
            "executor_pool.run": ctx.run_id,
        }
        with started.start_as_current_span(
            f"execute_tool {ctx.tool}",
            context_of(attempt.trace),
            trace.SpanKind.CONSUMER,
            present(**attributes),
            record_exception=False,  # its message may hold a secret argument
            set_status_on_exception=False,
        ) as span:
            attempt.log.trace_id = trace.format_trace_id(span.get_span_context().trace_id)
            fault = None
            try:
                with guard(attempt):
                    yield
            except WaitsForCalls:
                raise
            except BaseException as error:
                fault = type(error).__name__ if attempt.called or isinstance(error, Exception) else None
                raise
            finally:
                if fault := attempt.stopped or fault:
                    span.set_attribute("error.type", fault)
                    span.set_status(trace.StatusCode.ERROR)

    return in_span
