"""Slack, Teams, mail and a JSON webhook, each played by a server on loopback."""

import email
import email.policy
import re
import ssl

import pytest
import trustme
from aiosmtpd.controller import Controller
from apprise.plugins.slack import NotifySlack

from otel_deadline_processor.errors import SetupError
from otel_deadline_processor.outputs.notify.cause import Level
from otel_deadline_processor.outputs.notify.services import services
from otel_deadline_processor.outputs.notify.text import inert
from tests.judge.cases import hex_id
from tests.servers import free_port

from .parts import STAGE_URL, Webhook, failure
from .test_news import location  # noqa: F401

LINK = f"{STAGE_URL}/operations/{hex_id('job', 32)}"
TASK = "<!here> @all <at>x</at> [a](http://b.test) *c* :fire: &lt;\r\nBcc: e"
ACTIVE = re.compile(r"[<>@*\[\]&`\r]|://|:fire:|b\.test|\nBcc")


@pytest.fixture
def send(notifying):
    def send(url):
        [service] = services([url], None, Level.FORECAST)
        notifying(service).play(failure(task=TASK))

    return send


def check(title, body):
    assert title.startswith("Warning: failed in ")
    assert "Next: Diagnose the boundary that failed" in body
    assert body.strip().endswith(LINK)
    assert "here" in title and "here" in body
    assert not ACTIVE.search(title + body.replace(LINK, ""))


def test_slack(send, monkeypatch):
    with Webhook() as slack:
        monkeypatch.setattr(NotifySlack, "webhook_url", f"http://{slack.address}")
        send("slack://T1/B2/c3")
    [[attachment]] = [body["attachments"] for body in slack.bodies]
    check(attachment["title"], attachment["text"])


def test_teams(send, monkeypatch, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))
    with Webhook(tls) as teams:
        send(f"workflows://{teams.address}/flow/signature")
    [card] = [body["attachments"][0]["content"] for body in teams.bodies]
    check(*(block["text"] for block in card["body"]))
    assert "entities" not in card["msteams"]


def test_mail(send):
    envelopes = []

    class Handler:
        async def handle_DATA(self, server, session, envelope):
            envelopes.append(envelope)
            return "250 OK"

    server = Controller(Handler(), hostname="127.0.0.1", port=free_port(), ready_timeout=60)
    server.start()
    try:
        send(f"mailto://127.0.0.1:{server.port}?from=stage@example.com&to=oncall@example.com")
    finally:
        server.stop()
    [envelope] = envelopes
    mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
    assert (envelope.rcpt_tos, mail["Bcc"], mail.get_content_type()) == (["oncall@example.com"], None, "text/plain")
    check(mail["Subject"], mail.get_content().replace("\r\n", "\n"))


def test_a_json_webhook_gets_the_exact_fields_too(send):
    with Webhook() as hook:
        send(f"json://{hook.address}/hook?:team=agents")
    [body] = hook.bodies
    check(body["title"], body["message"])
    [unit] = body["units"]
    assert (body["firing"], body["cleared"], body["team"]) == ([hex_id("job", 32)], [], "agents")
    assert (unit["task"], unit["verdict"], unit["severity"], unit["link"]) == (TASK, "failed", "warning", LINK)


@pytest.mark.parametrize(
    "active",
    ["<@U1>", "@channel", "#general", "a.com", "10.0.0.1", "x.1a", "a。com", "tel:1", "_a_", "~a~", "`a`",
     "=?utf-8?q?a?=", "{{DATE(1)}}", "/start", "a\u202eb", "a\u2028b", ":)"],
)  # fmt: skip
def test_what_could_act_is_swapped(active):
    assert active not in inert(active)


@pytest.mark.parametrize("plain", ["export-csv", "send_mail", "résumé 2", "1.5 s left; needs 9 s + 1 s", "a: b/c (d)"])
def test_plain_text_is_left_alone(plain):
    assert inert(plain) == plain


def test_a_file_as_people_save_it(tmp_path):
    lines = ["\ufeff# on call", "", '  "json://127.0.0.1/a"  ', "json://127.0.0.1/b  # the team", "json://127.0.0.1/a"]
    (tmp_path / "urls").write_bytes("\r\n".join(lines).encode())
    from_file = services([], tmp_path / "urls", Level.PAGE)
    given = services(["json://127.0.0.1/a,json://127.0.0.1/b"], None, Level.PAGE)
    assert [(each.name, each.key) for each in from_file] == [(each.name, each.key) for each in given]
    assert [each.name for each in given] == ["json-1", "json-2"]


@pytest.mark.parametrize(
    ("content", "error"),
    [(b"\nslack://SECRET", "line 2 of"), (b"# none\n", "no URL"), (b"\xffSECRET", "UTF-8"), (None, "No such file")],
)
def test_a_bad_file_is_refused_without_being_quoted(tmp_path, caplog, content, error):
    if content:
        (tmp_path / "SECRET").write_bytes(content)
    with pytest.raises(SetupError, match=error) as raised:
        services([], tmp_path / "SECRET", Level.PAGE)
    assert "SECRET" not in str(raised.value) + caplog.text
