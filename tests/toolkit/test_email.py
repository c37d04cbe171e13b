import email
import email.policy
import random
import ssl

import pytest
import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from executor_pool import Registry, toolkit
from executor_pool.local.servers import free_port
from executor_pool.testing import LocalPool
from planner_client import ConfigError, File

from .helpers import outcome

MAIL = {"to": ["ops@shop.test"], "subject": "Räpport", "body": "Grüße\n.\nend\n"}
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:aiosmtpd")


class Mailbox:
    def __init__(self):
        self.got, self.answers = [], []

    async def handle_RCPT(self, server, session, envelope, address, options):
        envelope.rcpt_tos.append(address)
        return "550 No such user" if address.startswith("gone@") else "250 OK"

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content.replace(b"\r\n", b"\n"), policy=email.policy.default)
        self.got.append((envelope.rcpt_tos, message))
        answer = self.answers.pop(0) if self.answers else "250 OK"
        if answer == "hang up":
            server.transport.abort()
        return answer


MAILBOX = Mailbox()


@pytest.fixture
def mailbox():
    MAILBOX.__init__()
    return MAILBOX


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    root, authority, tls = tmp_path_factory.mktemp("mail"), trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(root.parent / "ca.pem")
    (root / "résumé.pdf").write_bytes(b"%PDF\0\xff")
    (root / "big.bin").write_bytes(b"x" * 101)

    def check(server, session, envelope, mechanism, login):
        return AuthResult(success=login.password == b"p@ss", handled=False)

    kinds = [{}, {"tls_context": tls, "auth_required": True, "authenticator": check}, {"ssl_context": tls}]
    servers = [Controller(MAILBOX, "127.0.0.1", free_port(), ready_timeout=30, **kind) for kind in kinds]
    plain, starttls, implicit = (server.port for server in servers)
    registry = Registry()
    for name, url in {
        "plain": f"smtp+plain://127.0.0.1:{plain}",
        "starttls": f"smtp://bot:p%40ss@127.0.0.1:{starttls}",
        "tls": f"smtps://127.0.0.1:{implicit}",
        "wrong_password": f"smtp://bot:nope@127.0.0.1:{starttls}",
        "no_tls": f"smtp://bot:p%40ss@127.0.0.1:{plain}",
        "down": f"smtp+plain://127.0.0.1:{free_port()}",
    }.items():
        rules = {"sender": "Shop Bot <bot@shop.test>", "root": root}
        toolkit.send_email(
            registry, url, name=name, recipients=["*@shop.test", "Audit@other.test"], max_attached_bytes=100, **rules
        )
    relay = f"smtp+plain://127.0.0.1:{plain}"
    toolkit.send_email(registry, relay, name="touchy", recipients="*", breaker=(1, 600), **rules)
    for server in servers:
        server.start()
    with pytest.MonkeyPatch.context() as patch, LocalPool(registry) as pool:
        patch.setenv("SSL_CERT_FILE", str(root.parent / "ca.pem"))
        yield pool
    for server in servers:
        server.stop()


@pytest.mark.parametrize("tool", ["plain", "starttls", "tls"])
def test_mail_arrives_as_written(local, mailbox, tool):
    output = local.call(tool, {**MAIL, "cc": ["audit@OTHER.test"], "attachments": ["résumé.pdf"]}).unwrap()
    ((recipients, message),) = mailbox.got
    assert recipients == ["ops@shop.test", "audit@OTHER.test"]
    assert (message["subject"], message.get_body().get_content()) == (MAIL["subject"], MAIL["body"])
    assert message["message-id"] == output["message_id"]
    assert [(part.get_filename(), part.get_content()) for part in message.iter_attachments()] == [
        ("résumé.pdf", b"%PDF\0\xff")
    ]


def test_a_retry_keeps_the_message_id_and_another_call_does_not(local, mailbox):
    mailbox.answers = ["451 Later"]
    assert local.call("plain", MAIL).attempts == 2
    local.call("plain", MAIL).unwrap()
    first, again, other = (message["message-id"] for _, message in mailbox.got)
    assert first == again != other


def test_a_lost_answer_is_unknown_and_a_refusal_is_not(local, mailbox):
    mailbox.answers = ["hang up", "354 Go on", "554 Spam"]
    assert [local.call("plain", MAIL).status for _ in range(3)] == ["unknown", "unknown", "failed"]
    assert len(mailbox.got) == 3


@pytest.mark.parametrize("answer", ["Queued", "550 " + "x" * 9000], ids=["no code", "endless"])
def test_an_answer_that_cannot_be_read_leaves_the_mail_in_doubt(local, mailbox, answer):
    mailbox.answers = [answer]
    assert (local.call("plain", MAIL).status, len(mailbox.got)) == ("unknown", 1)


def test_mail_that_is_put_off_opens_no_breaker(local, mailbox):
    mailbox.answers = ["452 Mailbox full"] * 5
    result = local.call("touchy", MAIL)
    assert (outcome(result), result.attempts) == ("failed: retries_exhausted", 5)
    assert result.ended_at - result.started_at < 600  # on the pool's clock, which skips waits


@pytest.mark.parametrize(
    ("tool", "changes", "code"),
    [
        ("plain", {"cc": ["x@other.test"]}, "recipient_not_allowed"),
        ("plain", {"to": ["x@notshop.test"]}, "recipient_not_allowed"),
        ("plain", {"to": ["x@other.test, ops@shop.test"]}, "invalid_arguments"),
        ("plain", {"to": ["x%other.test@shop.test"]}, "invalid_arguments"),
        ("plain", {"to": ["=?utf-8?q?x?=@shop.test"]}, "invalid_arguments"),
        ("plain", {"subject": "Hi\r\nBcc: x@other.test"}, "invalid_arguments"),
        ("plain", {"subject": "=?utf-8?q?Hi=0ABcc:_x@other.test?="}, "invalid_arguments"),
        ("plain", {"attachments": ["../ca.pem"]}, "path_not_allowed"),
        ("plain", {"attachments": ["big.bin"]}, "too_large"),
        ("plain", {"cc": ["gone@shop.test"]}, "mail_refused"),
        ("wrong_password", {}, "mail_refused"),
        ("no_tls", {}, "tool_error"),
        ("down", {}, "retries_exhausted"),
    ],
)
def test_nothing_is_sent_to_anyone(local, mailbox, tool, changes, code):
    assert outcome(local.call(tool, {**MAIL, **changes})) == f"failed: {code}"
    assert mailbox.got == []


@pytest.mark.parametrize(
    "wrong",
    [
        {"server": "u:hunter2@h"},
        {"server": "smtp://u:hunter2/@h"},
        {"server": "smtp://u:25/hunter2@h"},
        {"server": "smtp://u:25?hunter2@h"},
        {"server": "smtp://u:25#hunter2@h"},
        {"server": "smtp://u:hunter2é@h"},
        {"recipients": "a.test"},
        {"sender": "bot"},
    ],
)
def test_a_wrong_set_up_is_refused(wrong):
    with pytest.raises(ConfigError, match="must be") as caught:
        toolkit.send_email(Registry(), **{"server": "smtp://h", "sender": "a@a.test", "recipients": "*", **wrong})
    assert "hunter2" not in str(caught.value)


FRENCH = (
    "Réclamation à propos de la commande n° 1234 : l'étagère livrée hier est abîmée "
    "et les pièces détachées ont été égarées"
)


def test_a_subject_and_a_files_name_arrive_unchanged(local, mailbox):
    choices = random.Random(1).choices
    words = [*FRENCH.split(), "", "注文", "😀", "x" * 90, "=", "?", '"']
    subjects = [FRENCH, " spaced  out ", "long " * 90 + "end", *(" ".join(choices(words, k=14)) for _ in range(12))]
    for subject in subjects:
        file = File("é", f"{subject[:100].strip()}.txt")
        local.call("plain", {**MAIL, "subject": subject, "attachments": [file]}).unwrap()
        message = mailbox.got[-1][1]
        assert (message["subject"], next(message.iter_attachments()).get_filename()) == (subject, file.name)


def test_a_text_attachment_declares_the_encoding_that_it_has(local, mailbox):
    files = [File("café\r\n", "a.csv"), File(b"caf\xe9\n", "old.txt")]
    local.call("plain", {**MAIL, "attachments": files}).unwrap()
    parts = [
        (part.get_content_charset(), part.get_payload(decode=True)) for part in mailbox.got[0][1].iter_attachments()
    ]
    assert parts == [("utf-8", files[0].data), (None, files[1].data)]


def test_a_tenant_attaches_only_its_own_files(local, mailbox):
    assert outcome(local.call("plain", {**MAIL, "attachments": ["résumé.pdf"]}, tenant="acme")) == "failed: not_found"
    assert not mailbox.got
