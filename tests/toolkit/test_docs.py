import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

from aiosmtpd.controller import Controller

from executor_pool.local.servers import free_port
from executor_pool.testing import LocalPool

from ..support.docs import examples
from ..support.processes import ROOT
from .openapi.cases import SHOP
from .servers import Site
from .test_email import Mailbox

DOCUMENTS = {
    "money/refunds.md": "# Refunds\n\nPayments are returned to the original card within five working days.\n",
    "shipping.TXT": "\ufeffParcels leave the warehouse on weekdays.\r\n\r\nCouriers deliver before noon.\r\n",
    "pets.md": "Dogs are welcome in the office if they stay on a leash.\n",
}


def test_the_examples_on_the_page_run(tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "reports").mkdir()
    with closing(sqlite3.connect("shop.db")) as database:
        database.execute("CREATE TABLE orders (item)")
    mail = Controller(Mailbox(), hostname="127.0.0.1", port=free_port())
    mail.start()
    request.addfinalizer(mail.stop)
    tools, calls, mount = examples("docs/toolkit.md")
    with Site() as site:
        monkeypatch.setenv("ORDERS_API", site.url)
        monkeypatch.setenv("ORDERS_TOKEN", "orders-token")
        monkeypatch.setenv("SMTP_URL", f"smtp+plain://127.0.0.1:{mail.port}")
        shutil.copy(SHOP, tmp_path)
        exec(tools + mount, scope := {})
        with LocalPool(scope["registry"]) as pool:
            exec(calls, {"client": pool.sync_client()})
            assert pool.call("http_get", {"url": site.url}).ok
            assert pool.call("changeOrder", {"order_id": "A1", "body": {"note": "Gift"}}).ok
            assert pool.submit("refund", {"body": {"amount": 101}}).state().status == "awaiting_approval"
            assert (
                pool.call("run_command", {"program": "wc", "args": ["-w", "may.md"]}).output["stdout"].split()[0] == "2"
            )
    assert [each.headers["Authorization"] for each in site.seen] == ["Bearer orders-token"] * 2
    [(_, message)] = mail.handler.got
    assert [part.get_payload(decode=True) for part in message.iter_attachments()] == [b"Sold: kettle\n"]


def test_the_report_example_finds_a_passage_that_shares_no_word_with_the_question(tmp_path):
    (tmp_path / "in/money").mkdir(parents=True)
    for name, text in DOCUMENTS.items():
        (tmp_path / "in" / name).write_bytes(text.encode())
    question = "May I bring my puppy?"
    command = [sys.executable, ROOT / "examples/report.py", "--documents", "in", "--question", question]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "I wrote report.md." in done.stdout, done.stdout + done.stderr
    report = (tmp_path / "reports/report.md").read_text()
    assert report.startswith(f"# {question}\n\n## pets.md ")
    first, second, _ = map(float, re.findall(r"similarity (.*)\)", report))
    assert first > second + 0.1
