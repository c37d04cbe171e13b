"""Carries the planner's OpenTelemetry span to the workers. A program that never imports OpenTelemetry pays nothing."""

import sys


def current_trace() -> dict[str, str] | None:
    """The current span as W3C trace context. Baggage stays behind, since this is kept in the audit."""
    propagation = sys.modules.get("opentelemetry.trace.propagation")
    if propagation is None or not propagation.get_current_span().get_span_context().is_valid:
        return None
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    carrier: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(carrier)
    return carrier
