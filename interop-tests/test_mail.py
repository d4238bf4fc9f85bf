"""Alerts by mail, through aiosmtpd: a real SMTP server, here one that insists on TLS and a password."""

import email
import email.policy
import json
import ssl
import subprocess
from collections.abc import Iterator
from email.message import EmailMessage
from pathlib import Path

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import SMTP, AuthResult, Envelope, LoginPassword, Session
from cluster import Cluster, Json, free_port, until


class Mailbox:
    def __init__(self) -> None:
        self.port = free_port()
        self.letters: list[tuple[list[str], EmailMessage]] = []

    async def handle_DATA(self, server: SMTP, session: Session, envelope: Envelope) -> str:
        letter = email.message_from_bytes(envelope.original_content or b"", policy=email.policy.default)
        self.letters.append((envelope.rcpt_tos, letter))
        return "250 OK"

    def about(self, subject: str) -> tuple[list[str], EmailMessage] | None:
        return next((one for one in self.letters if one[1]["subject"] == f"[schedd] {subject}"), None)

    def channel(self, name: str, host: str = "127.0.0.1", password: str = "right") -> Json:
        smtp = f"smtp://{host}:{self.port}?tls=required"
        addresses = {"from": "Scheduler <schedd@example.com>", "to": ["a@example.com", "b@example.com"]}
        return {"name": name, "email": {"smtp": smtp, "username": "schedd", "password": password, **addresses}}


def authenticate(server: SMTP, session: Session, envelope: Envelope, mechanism: str, login: object) -> AuthResult:
    return AuthResult(success=login == LoginPassword(b"schedd", b"right"), handled=False)


@pytest.fixture
def mailbox(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Mailbox]:
    """It must come before `cluster`, whose nodes then trust its certificate."""
    certificate, key = tmp_path / "mail.crt", tmp_path / "mail.key"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=mail -addext subjectAltName=IP:127.0.0.1"
    leaf = ["-addext", "basicConstraints=CA:FALSE", "-out", str(certificate), "-keyout", str(key)]
    subprocess.run([*request.split(), *leaf], check=True, capture_output=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate, key)
    mailbox = Mailbox()
    rules: Json = {"tls_context": tls, "require_starttls": True, "auth_required": True, "authenticator": authenticate}
    server = Controller(mailbox, "127.0.0.1", mailbox.port, ready_timeout=90, **rules)
    server.start()
    yield mailbox
    server.stop()


def test_a_failure_and_its_recovery_arrive_by_mail(mailbox: Mailbox, cluster: Cluster) -> None:
    channels = [
        mailbox.channel("mail") | {"default": True},
        mailbox.channel("wrong-password", password="wrong"),
        mailbox.channel("wrong-name", host="localhost"),
    ]
    job = {"name": "对账", "command": r"test -e mended || { printf 'no file\r\nBcc: c@example.com' >&2; exit 3; }"}
    cluster.ctl("apply", "-f", "-", stdin=json.dumps({"channels": channels, "jobs": [job]}))
    cluster.spawn("worker", "schedctl", "worker", "run")

    cluster.ctl("alert", "test", "mail")
    assert mailbox.about("a test of channel mail")
    assert "535" in cluster.call("alert", "test", "wrong-password").stderr
    assert "certificate" in cluster.call("alert", "test", "wrong-name").stderr

    run = cluster.trigger("对账")
    recipients, alert = until("the alert", lambda: mailbox.about("对账: failed"))
    assert recipients == ["a@example.com", "b@example.com"]
    assert f"对账: run {run} failed: exit status 3" in alert.get_content()
    (cluster.folder / "mended").touch()
    cluster.trigger("对账")
    until("the recovery", lambda: mailbox.about("对账: recovered"))
