"""Carries the planner's OpenTelemetry span from a message to its planner, and on to the workers.

A program that never imports OpenTelemetry pays nothing.
"""

import sys
from typing import Any


def tracer(name: str) -> Any:
    """None unless the process has set a tracer provider by now."""
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None or isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        return None
    return trace.get_tracer(name)


def context_of(carrier: dict[str, str] | None) -> Any:
    """The context for a span that lies under the one in a W3C trace context, or else under none."""
    from opentelemetry.context import Context
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator().extract(carrier or {}, Context())


def current_trace() -> dict[str, str] | None:
    """The current span as W3C trace context. Baggage stays behind, since this is kept in the audit."""
    propagation = sys.modules.get("opentelemetry.trace.propagation")
    if propagation is None or not propagation.get_current_span().get_span_context().is_valid:
        return None
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    carrier: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(carrier)
    return carrier
