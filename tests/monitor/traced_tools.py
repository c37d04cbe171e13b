"""Tools in a worker that traces, set up as docs/operations.md shows."""

import logging
import re

from opentelemetry import trace
from opentelemetry.sdk.trace.export import SpanExporter
from pydantic import SecretStr

from executor_pool import Context
from tests.support.effects import record
from tests.support.processes import ROOT


class FileExporter(SpanExporter):
    def export(self, spans):
        for span in spans:
            record("spans", span=span.to_json())


(_setup,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/operations.md").read_text(), re.DOTALL)
_names = {"FileExporter": FileExporter}
exec(_setup.replace("ConsoleSpanExporter()", "FileExporter()"), _names)
registry = _names["registry"]


@registry.tool(effect="read", backoff=(0.01, 0.01))
def login(ctx: Context, password: SecretStr):
    with trace.get_tracer("shop").start_as_current_span("request"):
        logging.getLogger("shop").warning("sent %s\nand \x1b[2J", password.get_secret_value(), extra={"pool": 1})
    if ctx.attempt == 1:
        raise ConnectionError(password.get_secret_value())


@registry.tool(effect="read", isolation="process")
def apart():
    print("printed")
