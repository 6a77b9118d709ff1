"""The email output, against aiosmtpd."""

import contextlib
from email import message_from_bytes, policy

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

import geostreamz as gs
from tests.scenes import counts, fix, stored
from tests.servers import certificates, free_port


class Mailbox:
    def __init__(self):
        self.mails, self.recipients, self.busy = [], [], 0

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("gone"):
            return "550 no such mailbox"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.busy -= 1
        if self.busy >= 0:
            return "451 try later"
        self.mails.append(message_from_bytes(envelope.content, policy=policy.default))
        self.recipients.append(envelope.rcpt_tos)
        return "250 OK"


@contextlib.contextmanager
def smtp(**options):
    controller = Controller(box := Mailbox(), "127.0.0.1", free_port(), server_hostname="localhost", **options)
    controller.start()
    box.email = lambda **given: gs.outputs.Email(
        **{"host": "127.0.0.1", "port": controller.port, "sender": "Harbor <harbor@example.org>"}
        | {"to": "watch@example.org", "subject": "{id} arrived"}
        | given
    )
    try:
        yield box
    finally:
        controller.stop()


def test_event_text_stays_text(service):
    names = ["<img src=x onerror=alert(1)>", "Ærø\r\nBcc: other@example.org", "=?utf-8?q?a=0D=0ABcc:_b@example.org?="]
    with smtp() as box:
        stored(service, [fix(0, id=name) for name in names]).output(box.email(body="<b>{id}</b>", html=True))
        service.run()
    subjects = [names[0], "Ærø Bcc: other@example.org", names[2].replace("=?", "= ?")]
    assert [mail["Subject"] for mail in box.mails] == [f"{subject} arrived" for subject in subjects]
    assert (box.recipients, [mail["Bcc"] for mail in box.mails]) == ([["watch@example.org"]] * 3, [None] * 3)
    assert box.mails[0].get_content().strip() == "<b>&lt;img src=x onerror=alert(1)&gt;</b>"


def test_events_past_the_ceiling_are_rejects(service):
    with smtp() as box:
        stored(service, [fix(n, n=n) for n in range(50)]).output(box.email(at_most=3), name="mail")
        service.run()
    assert counts(service, "mail") == [50, 3, 0, 0, 47, 3]
    assert "t: 2024-01-01T00:00:00Z" in box.mails[0].get_content()
    assert ["ceiling of 3 mails in 1h" in mail.get_content() for mail in box.mails] == [False, False, True]


def test_a_busy_server_is_tried_again_and_a_bad_address_is_a_reject(service):
    addresses = ["a@example.org", "gone@example.org", "b@example.org, c@example.org", "d@example.org"]
    with smtp() as box:
        box.busy = 1
        stored(service, [fix(0, id=address) for address in addresses]).output(box.email(to="{id}"))
        service.run()
    assert box.recipients == [["a@example.org"], ["d@example.org"]]
    gone, two = service.rejects()["reason"]
    assert ("550 no such mailbox" in gone, "not one mail address" in two) == (True, True)


@pytest.mark.filterwarnings("ignore:.*(login_data|Requiring AUTH)")
@pytest.mark.parametrize("security", ["starttls", "tls"])
def test_it_logs_in_over_tls_and_a_wrong_password_fails_the_start(service, folder, security):
    listener, client = certificates(folder)
    context = {"tls_context" if security == "starttls" else "ssl_context": gs.inputs.Tls(**listener).for_listener()}

    def judge(server, session, envelope, mechanism, data):
        return AuthResult(success=data.password == b"sesame", handled=False)

    with smtp(authenticator=judge, auth_require_tls=security == "starttls", **context) as box:
        flow, right = (
            stored(service, [fix(0)]),
            box.email(username="u", password="sesame", tls=client, security=security),
        )
        for wrong, words in (
            ({"password": "barley"}, "refused the username or the password"),
            ({"tls": None}, "not trusted"),
        ):
            flow.output(right.copy(**wrong))
            with pytest.raises(gs.Error, match=words):
                service.run()
        flow.output(right)
        service.run()
    assert len(box.mails) == 1


@pytest.mark.filterwarnings("ignore:.*(login_data|Requiring AUTH)")
def test_a_password_may_have_any_letters(service):
    def judge(server, session, envelope, mechanism, data):
        return AuthResult(success=(data.login.decode(), data.password.decode()) == ("ærø", "sésame"), handled=False)

    with smtp(authenticator=judge, auth_require_tls=False, auth_required=True) as box:
        flow = stored(service, [fix(0)])
        flow.output(box.email(username="ærø", password="sèsame"))
        with pytest.raises(gs.Error, match="refused the username or the password"):
            service.run()
        flow.output(box.email(username="ærø", password="sésame"))
        service.run()
    assert len(box.mails) == 1


def test_it_never_falls_back_to_plain_text_and_a_replay_sends_nothing(service):
    with smtp() as box:
        stored(service, [fix(0)], speed=60).output(box.email(security="starttls", body="Hello"))
        with pytest.raises(gs.Error, match="STARTTLS"):
            service.run(send=True)
        service.run()
    assert box.mails == []
    assert service.withheld()["message"].tolist() == ["To: watch@example.org\nSubject: a arrived\n\nHello"]


def test_a_mail_that_is_sent_again_has_the_same_message_id(service):
    with smtp() as box:
        stored(service, [fix(0), fix(0)]).output(box.email())
        service.run()
        service.run()
    first, second, *again = (mail["Message-ID"] for mail in box.mails)
    assert first != second
    assert again == [first, second]
