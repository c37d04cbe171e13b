"""Which failures are one group, with the exceptions that real clients raise against a mock provider."""

import json
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import anthropic
import httpx
import openai
import pytest
import requests
import stripe

from executor_pool.operations.causes import exceptions_in, pattern
from executor_pool.worker import outcomes

WRITE = SimpleNamespace(options=SimpleNamespace(retry_on=()), spec=SimpleNamespace(effect="write"))
ANSWERS = [(400, "too_long"), (400, "bad_field"), (401, "key"), (402, "card"), (429, "slow"), (500, "x"), (503, "x")]


class Provider(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if not self.server.answer:
            return
        (status, code), request_id = self.server.answer, f"req_0Ab{secrets.token_hex(8)}"
        error = {"type": "card_error", "code": code, "message": "It went wrong."}
        if self.path == "/v1/messages":  # Anthropic has types, and no codes
            error["type"] = error.pop("code")
        body = json.dumps({"error": error, "request_id": request_id}).encode()
        self.send_response(status)
        for header in (("Content-Type", "application/json"), ("Content-Length", len(body)), ("Request-Id", request_id)):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def provider():
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def caller(library, url):
    if library == "httpx":
        client = httpx.Client(trust_env=False)
        return lambda order: client.post(f"{url}/orders/{order}?expand=1").raise_for_status()
    if library == "requests":
        return lambda order: requests.post(f"{url}/orders/{order}", timeout=30).raise_for_status()
    if library == "stripe":
        client = stripe.StripeClient("sk_test_1", base_addresses={"api": url}, max_network_retries=0)
        return lambda order: client.v1.refunds.create({"charge": order})
    if library == "openai":
        create = openai.OpenAI(api_key="k", base_url=url, max_retries=0).chat.completions.create
    else:
        create = anthropic.Anthropic(api_key="k", base_url=url, max_retries=0).messages.create
    return lambda order: create(model="m", max_tokens=1, messages=[{"role": "user", "content": order}])


def traceback_of(call, *arguments):
    try:
        call(*arguments)
    except Exception as error:
        return outcomes.raised(WRITE, error, called=True, in_doubt=False).detail
    raise AssertionError("It did not raise.")


@pytest.mark.parametrize("library", ["httpx", "requests", "openai", "anthropic", "stripe"])
def test_each_answer_of_a_provider_is_one_group(provider, library):
    call = caller(library, f"http://127.0.0.1:{provider.server_port}")
    answers = ANSWERS[1:] if library in ("httpx", "requests") else ANSWERS  # their exceptions do not read the body
    groups = []
    for provider.answer in (*answers, None):
        texts = {order: exceptions_in(traceback_of(call, order)) for order in ("A17", "5021")}
        (group,) = {pattern(text, {"order": order}) for order, text in texts.items()}
        assert 'File "' not in group and "This tool is a write" not in group
        groups.append(group)
    assert len(set(groups)) == len(groups)


def test_a_cause_below_the_exception_or_in_a_group_of_them_counts():
    def chained(cause):
        raise RuntimeError("Connection error.") from cause

    def grouped(cause):
        raise ExceptionGroup("tasks", [cause])

    assert exceptions_in(traceback_of(chained, OSError("reset"))) == (
        "RuntimeError: Connection error.\nCaused by OSError: reset"
    )
    assert exceptions_in(traceback_of(grouped, OSError("reset\n  by peer"))) == (
        "ExceptionGroup: tasks (1 sub-exception)\nOSError: reset\n  by peer"
    )


@pytest.mark.parametrize(
    ("message", "one", "other"),
    [
        ("No customer {}.", "cus_NffrFeUfNV", "cus_9s6XKzkNRi"),
        ("{} bounced", "a@example.com", "b.c@example.org"),
        ("Job {} died", "3f2b8c1e-aaaa-4bbb-8ccc-0123456789ab", "deadbeef0123"),
        ("Locked until {}", "2026-01-02T03:04:05Z", "2026-02-03 04:05:06.7+01:00"),
        ("Limit 30000, Used {}s", "29512. Try again in 1.4", "28001. Try again in 20m"),
        ("<Connection object at {}> broke", "0x7f01", "0x7fa2"),
    ],
)
def test_ids_times_and_measurements_do_not_make_another_cause(message, one, other):
    assert pattern(message.format(one)) == pattern(message.format(other))


def test_a_calls_own_figures_do_not_make_another_cause():
    one = pattern("Order A17 is over 1200.5.", {"order": "A17", "lines": [{"amount": 1200.5}]})
    assert one == pattern("Order B-9 is over 300.", {"note": "For B-9", "amount": 300})


@pytest.mark.parametrize(
    ("message", "one", "other"),
    [
        ("The provider returned {}", 503, 401),
        ("Failed with status_code={}", 503, 401),
        ("Twilio says {}", 21211, 21610),
        ("{} from the gateway", 502, 504),
        ("Order 7 is {}", "declined", "shipped"),
        ("The field '{}' is missing", "iban", "card_number"),
        ("x" * 600 + " {}", "early", "late"),
    ],
)
def test_a_code_makes_another_cause_even_if_the_arguments_mention_it(message, one, other):
    arguments = {"text": f"About {one} and {other}"}
    assert pattern(message.format(one), arguments) != pattern(message.format(other), arguments)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("ORA-00942", "ORA-01017"),
        ("Declined: 51", "Declined: 05"),
        ("550 5.1.1", "550 5.7.1"),
        ("E1001", "E1002"),
        ("0x80070005", "0x80070002"),
        ("err_InvalidToken", "err_NotFound"),
        ("https://eu.example.com/v1 is down", "https://us.example.com/v1 is down"),
    ],
)
def test_what_may_be_a_code_stays_apart(one, other):
    assert pattern(one) != pattern(other)
