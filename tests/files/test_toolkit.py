"""A file's way through the ready-made tools."""

import email
import email.policy
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import PIL.Image
import pytest
from aiosmtpd.controller import Controller

from executor_pool import Registry, toolkit
from executor_pool.local.servers import free_port
from executor_pool.testing import LocalPool
from planner_client import File
from tests.toolkit.helpers import outcome
from tests.toolkit.servers import Site
from tests.toolkit.test_email import MAIL, Mailbox

from .samples import form, letter, saved
from .tools import filling, pdf, picture

TOKEN = "tok-0123456789"


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    root, registry, mailbox = tmp_path_factory.mktemp("root"), Registry(), Mailbox()
    given = {
        "a.png": picture(),
        "a.pdf": pdf(2),
        "a.zip": filling(300_000),
        "a.csv": b"a,b",
        "a.docx": letter(),
        "big.zip": filling(500_000),
    }
    for name, data in (given | {"leak.zip": b"\0" + TOKEN.encode()}).items():
        (root / name).write_bytes(data)
    web = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=root))
    threading.Thread(target=web.serve_forever, args=(0.01,), daemon=True).start()
    (mail := Controller(mailbox, "127.0.0.1", free_port(), ready_timeout=30)).start()
    with Site() as site:
        url = f"http://127.0.0.1:{web.server_port}"
        for add in (toolkit.read_file, toolkit.write_file, toolkit.read_pdf):
            add(registry, root)
        toolkit.http_get(registry, url, credentials={url: {"X-Key": TOKEN}}, max_file_bytes=400_000)
        toolkit.http_send(registry, site.url)
        toolkit.send_email(registry, f"smtp+plain://127.0.0.1:{mail.port}", sender="bot@shop.test", recipients="*")
        with LocalPool(registry) as pool:
            yield SimpleNamespace(
                call=pool.call,
                read=pool.sync_client().read,
                root=root,
                url=url,
                site=site,
                mailbox=mailbox,
                given=given,
            )
    mail.stop()
    web.shutdown()


@pytest.mark.parametrize(("name", "more"), [("a.png", {}), ("a.zip", {}), ("a.docx", {}), ("a.csv", {"as_file": True})])
def test_what_is_no_text_is_read_and_fetched_as_a_file(kit, name, more):
    read = kit.call("read_file", {"path": name, **more}).unwrap()["file"]
    assert read == kit.call("http_get", {"url": f"{kit.url}/{name}", **more}).unwrap()["body"]
    assert (read["name"], kit.read(read)) == (name, kit.given[name])
    for _ in range(2):
        kit.call("write_file", {"path": f"copies/{name}", "content": {"file_id": read["file_id"]}}).unwrap()
    assert (kit.root / "copies" / name).read_bytes() == kit.given[name]
    assert outcome(kit.call("write_file", {"path": "x", "content": read["file_id"]})) == "failed: invalid_arguments"


def test_a_download_is_bounded_and_gives_no_credential_away(kit):
    assert outcome(kit.call("http_get", {"url": f"{kit.url}/big.zip"})) == "failed: too_large"
    assert outcome(kit.call("http_get", {"url": f"{kit.url}/leak.zip"})) == "failed: file_error"


def test_a_fetched_pdf_is_read_and_mailed(kit):
    file = kit.call("http_get", {"url": f"{kit.url}/a.pdf"}).unwrap()["body"]
    assert kit.call("read_pdf", {"path": file}).unwrap()["page_count"] == 2
    kit.call("send_email", {**MAIL, "attachments": [file["file_id"]]}).unwrap()
    (part,) = kit.mailbox.got[0][1].iter_attachments()
    assert (part.get_filename(), part.get_content_type(), part.get_content()) == ("a.pdf", "application/pdf", pdf(2))
    assert outcome(kit.call("send_email", {**MAIL, "attachments": ["a.pdf"]})) == "rejected: invalid_arguments"


def test_a_form_is_read_with_its_values_and_a_scan_says_that_it_is_one(kit):
    def read(data):
        return kit.call("read_pdf", {"path": File(data, "a.pdf")})

    (page,) = read(form(user_password="", owner_password="owner")).unwrap()["pages"]
    assert page["text"].splitlines() == ["Name: Zoë Ångström", "Agrees: Yes", "Country: Norway", "Paid in cash"]
    assert "scan" in read(saved(PIL.Image.new("L", (50, 50)), "PDF")).unwrap()["pages"][0]["note"]
    assert "note" not in read(pdf(1)).unwrap()["pages"][0]
    assert "needs a password" in read(form(user_password="user")).error.message


def test_a_file_is_sent_as_a_body_also_after_a_redirect_or_in_a_form(kit):
    file = File(filling(5_000_000), "ä.zip")
    kit.call("http_send", {"url": f"{kit.site.url}/a?status=307&header.Location=/b", "file": file}).unwrap()
    assert [(sent.headers["content-type"], sent.body) for sent in kit.site.seen] == [("application/zip", file.data)] * 2
    kit.call("http_send", {"url": kit.site.url, "form": {"note": "hi", "upload": File(b"\0a", "a.zip")}}).unwrap()
    sent = kit.site.seen[-1]
    head = f"Content-Type: {sent.headers['content-type']}\r\n\r\n".encode()
    parts = email.message_from_bytes(head + sent.body, policy=email.policy.default).iter_parts()
    assert [(part.get_filename(), part.get_content()) for part in parts] == [(None, "hi"), ("a.zip", b"\0a")]
