"""JSON logs, traces, charts and alert rules."""

import json
import re
import subprocess
from contextlib import nullcontext

import pytest
import yaml
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from executor_pool.monitor.trends import LATENCY_BUCKETS_MS, Chart
from executor_pool.worker.tracing import traced
from planner_client.core.tracing import current_trace
from tests.support.processes import ROOT

RULES = ROOT / "deploy/prometheus"
# Celery writes these two past the logging module; the second only when it is run as root.
CELERYS_NOTICES = re.compile(
    r"\nworker: Warm shutdown .*\n|^/.*SecurityWarning(?s:.*?)security_error.*\n", re.MULTILINE
)


@pytest.fixture(scope="module")
def story(module_pool):
    """One planner's span with two calls in it, and what the worker logged and traced."""
    worker = module_pool.worker("tests.monitor.traced_tools", "--processes", "1", log_format="json")
    with (
        module_pool.sync_client("support") as client,
        TracerProvider().get_tracer("t").start_as_current_span("p") as span,
    ):
        client.wait_ready(60, tools=["login", "apart"])
        run = client.run("ticket-7")
        results = [run.call("login", {"password": "open-sesame"}), run.call("apart")]
    assert worker.stop() == 0
    spans = [json.loads(effect["span"]) for effect in module_pool.effects("spans")]
    return span.get_span_context(), results, worker.log, spans


def test_json_logs_carry_action_run_and_planner(story):
    planner, (login, apart), log, _ = story
    lines = [json.loads(line) for line in CELERYS_NOTICES.sub("", log).splitlines()]
    first, second = (line for line in lines if line["logger"] == "shop")
    assert first | {"time": None} == {
        "time": None,
        "level": "warning",
        "logger": "shop",
        "message": "sent **********\nand \x1b[2J",
        "action": login.id,
        "tool": "login",
        "attempt": 1,
        "run": "ticket-7",
        "planner": "support",
        "trace": trace.format_trace_id(planner.trace_id),
    }
    assert second["attempt"] == 2
    assert [line["action"] for line in lines if "ConnectionError" in line["message"]] == [login.id]
    assert [line["action"] for line in lines if line["message"] == "printed"] == [apart.id]
    assert "open-sesame" not in log


def test_the_logs_of_a_call_with_stored_arguments_carry_its_trace(pool):
    worker = pool.worker("tests.monitor.traced_tools", log_format="json", files_url=(pool.folder / "files").as_uri())
    with pool.sync_client("support") as client, TracerProvider().get_tracer("t").start_as_current_span("p") as span:
        client.wait_ready(60, tools=["login"])
        client.call("login", {"password": "x" * 2**19})
    assert worker.stop() == 0
    lines = [json.loads(line) for line in CELERYS_NOTICES.sub("", worker.log).splitlines()]
    traces = {line.get("trace") for line in lines if line["logger"] == "shop"}
    assert traces == {trace.format_trace_id(span.get_span_context().trace_id)}


def test_one_trace_runs_from_the_planner_through_each_attempt(story):
    planner, _, _, spans = story
    assert {int(span["context"]["trace_id"], 16) for span in spans} == {planner.trace_id}
    attempts = [span for span in spans if int(span["parent_id"], 16) == planner.span_id]
    facts = [(s["name"], s["attributes"]["executor_pool.attempt"], s["attributes"].get("error.type")) for s in attempts]
    assert sorted(facts) == [
        ("execute_tool apart", 1, None),
        ("execute_tool login", 1, "ConnectionError"),
        ("execute_tool login", 2, None),
    ]
    logins = [span["context"]["span_id"] for span in attempts if "login" in span["name"]]
    assert [span["parent_id"] for span in spans if span["name"] == "request"] == logins
    assert "open-sesame" not in json.dumps(spans)


def test_without_a_provider_nothing_is_added(monkeypatch):
    monkeypatch.setattr(trace, "get_tracer_provider", trace.ProxyTracerProvider)
    assert traced(nullcontext) is nullcontext
    assert current_trace() is None


def test_alert_rules_pass_promtool():
    subprocess.run(["promtool", "check", "config", "prometheus.yml"], cwd=RULES, check=True)
    subprocess.run(["promtool", "test", "rules", "alerts.test.yml"], cwd=RULES, check=True)


def test_each_alert_is_seen_to_fire_and_has_a_remedy():
    (group,) = yaml.safe_load((RULES / "alerts.yml").read_text())["groups"]
    cases = yaml.safe_load((RULES / "alerts.test.yml").read_text())["tests"]
    fired = {check["alertname"] for case in cases for check in case["alert_rule_test"] if check["exp_alerts"]}
    explained = set(re.findall(r"^\| `(Pool\w+)`", (ROOT / "docs/operations.md").read_text(), re.MULTILINE))
    assert {rule["alert"] for rule in group["rules"]} == fired == explained


def test_the_histogram_has_the_ledgers_buckets():
    source = (ROOT / "executor_pool/ledger/lua/core/outcomes.lua").read_text()
    assert f"BUCKETS = {{{', '.join(map(str, LATENCY_BUCKETS_MS))}}}" in source


def test_a_chart_keeps_sparse_values_at_their_time():
    chart = Chart(None, [None, 4, 8, None, None])
    assert (chart.line, chart.area) == ("25.0,15.5 50.0,2.0", "25.0,30 25.0,15.5 50.0,2.0 50.0,30")
    assert Chart(None, [None, None]).area == ""
