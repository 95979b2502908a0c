"""Where credentials come from, and where they must never go. Every server is a mock on loopback."""

import datetime
import ipaddress
import json
import re
import ssl
import time
from pathlib import Path

import pytest

import servers
from rankwise import errors
from test_loader import write_clips
from test_remote import loaded, loader, plain

ROWS = "s3://b/clips/rows.tsv"
SECRET = "very-secret"


@pytest.fixture
def server(monkeypatch, tmp_path):
    Path("site/b").mkdir(parents=True)
    Path(".aws").mkdir()
    write_clips("site/b/clips", 4)
    with servers.Server("site") as server:
        servers.isolate(monkeypatch, tmp_path, server.url)
        yield server


def signers(server):
    """The keys and regions that have signed for the bucket, with their tokens."""
    asked = [request.headers for request in server.take() if request.path.startswith("/b")]
    scope = [re.search(r"Credential=(\w+)/\d+/([\w-]+)", headers.get("authorization", "")) for headers in asked]
    tokens = [headers.get("x-amz-security-token") for headers in asked]
    return {found and (*found.groups(), token) for found, token in zip(scope, tokens, strict=True)}


def in_seconds(seconds):
    return (datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(seconds=seconds)).strftime("%FT%TZ")


def error_page(code):
    return f"<Error><Code>{code}</Code><Message>{SECRET}</Message></Error>".encode()


def test_variables_come_before_profiles_and_a_public_bucket_needs_neither(server, monkeypatch):
    loaded(ROWS)
    assert signers(server) == {None}
    given = json.dumps({"Version": 1, "AccessKeyId": "PROCESS", "SecretAccessKey": SECRET})
    Path("keys.json").write_text(given)
    Path(".aws/credentials").write_text(f"[default]\naws_access_key_id = USUAL\naws_secret_access_key = {SECRET}\n")
    Path(".aws/config").write_text("[profile lab]\nregion = eu-north-1\ncredential_process = cat keys.json\n")
    keys = {"AWS_ACCESS_KEY_ID": "STATED", "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_SESSION_TOKEN": "token"}
    for variables, signer in [
        ({}, ("USUAL", "us-east-1", None)),
        ({"AWS_PROFILE": "lab"}, ("PROCESS", "eu-north-1", None)),
        (keys | {"AWS_REGION": "ap-south-1"}, ("STATED", "ap-south-1", "token")),
    ]:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        loaded(ROWS)
        assert signers(server) == {signer}

    with monkeypatch.context() as patch:
        patch.delenv("AWS_ACCESS_KEY_ID")
        Path("keys.json").unlink()
        with pytest.raises(errors.RankwiseError, match="cannot get AWS credentials"):
            loaded(ROWS)

    elsewhere = 301, error_page("PermanentRedirect"), {"x-amz-bucket-region": "eu-west-3"}
    server.intercept = lambda request: "eu-west-3" not in request.headers["Authorization"] and elsewhere
    loaded(ROWS)
    assert sum("ap-south-1" in request.headers["authorization"] for request in server.take()) == 1


def test_a_web_identity_is_renewed_before_it_expires_and_when_it_is_refused(server, monkeypatch):
    given, lifetime, expired, outages = [], 60, set(), [503] * 5

    def intercept(request):
        if "AssumeRoleWithWebIdentity" in f"{request.query}{request.body}":
            if "signed-by-the-cluster" not in f"{request.query}{request.body}":
                return 400, b"<Response>" + error_page("InvalidIdentityToken").replace(
                    SECRET.encode(), b"no"
                ) + b"</Response>"
            if outages:
                return (outages.pop(),)
            given.append(f"KEY{len(given)}")
            keys = {"AccessKeyId": given[-1], "SecretAccessKey": SECRET, "SessionToken": "t"}
            text = "".join(
                f"<{name}>{value}</{name}>" for name, value in (keys | {"Expiration": in_seconds(lifetime)}).items()
            )
            result = "AssumeRoleWithWebIdentityResult"
            return 200, f"<Response><{result}><Credentials>{text}</Credentials></{result}></Response>".encode()
        return any(f"={key}/" in request.headers["Authorization"] for key in expired) and (
            400,
            error_page("ExpiredToken"),
        )

    server.intercept = intercept
    Path("token").write_text("signed-by-the-cluster")
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", "token")
    monkeypatch.setenv("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/trainer")
    made = loader(ROWS, shuffle=False)
    len(made)
    lifetime, before = 3600, given[-1]
    time.sleep(1.1)
    expected = plain(made)
    assert given[-1] != before and (given[-1], "us-east-1", "t") in signers(server)
    expired.add(given[-1])
    assert plain(made) == expected and given[-1] not in expired

    Path("token").write_text("another")
    with pytest.raises(errors.RankwiseError, match="InvalidIdentityToken"):
        loaded(ROWS)


def test_the_instance_is_asked_for_its_role_only_when_that_is_turned_on(server, monkeypatch):
    keys = {"Code": "Success", "AccessKeyId": "INSTANCE", "SecretAccessKey": SECRET, "Token": "t"}
    answers = {"token": "a-token", "": "trainer", "trainer": json.dumps(keys | {"Expiration": in_seconds(3600)})}

    def intercept(request):
        if request.name.startswith("/latest/"):
            return 200, answers[request.name.rsplit("/", 1)[1]].encode()
        return "Authorization" not in request.headers and (403, error_page("AccessDenied"))

    server.intercept = intercept
    with pytest.raises(errors.RankwiseError, match="rows.tsv.*no credentials were found.*RANKWISE_INSTANCE_ROLE=1"):
        loaded(ROWS)
    assert not any(request.path.startswith("/latest/") for request in server.take())
    monkeypatch.setenv("RANKWISE_INSTANCE_ROLE", "1")
    loaded(ROWS)
    assert signers(server) == {("INSTANCE", "us-east-1", "t")}


def test_secrets_reach_no_other_server_no_message_and_no_index(server, monkeypatch, caplog):
    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN":
        monkeypatch.setenv(name, SECRET)
    expected, folder = loaded("site/b/clips/rows.tsv")[0], server.url.replace("//", f"//me:{SECRET}@") + "/b/clips"
    signed = {"path": f"{folder}/rows.tsv?X-Amz-Signature={SECRET}", "root": f"{folder}?sig={SECRET}&v={SECRET}"}
    with servers.Server("site") as other:
        server.intercept = lambda request: (302, b"", {"Location": other.url + request.name})
        assert loaded(ROWS)[0] == loaded(signed)[0] == expected
        assert all(SECRET in f"{request}" for request in server.take())
        assert not any(SECRET in f"{request}" or "authorization" in request.headers for request in other.take())

    monkeypatch.setenv("RANKWISE_DEADLINE", "1")
    monkeypatch.setenv("RANKWISE_DISK_CACHE", "user-cache")
    monkeypatch.setenv("RANKWISE_DISK_CACHE_GB", "1")
    Path("own.tsv").write_text(f"audio\n{folder}/0.wav?token={SECRET}\n{folder}/1.wav?token={SECRET}\n")
    said = []
    for status in 403, 404, 503:
        server.intercept = lambda request, status=status: "/1.wav" in request.name and (status, error_page("Code"))
        for data in signed, "own.tsv":
            with pytest.raises(errors.RankwiseError, match="/1.wav") as raised:
                loaded(data)
            said.append(f"{raised.value!r} {vars(raised.value)}")
    server.intercept = lambda request: None
    said.append(json.dumps(loader(signed).state_dict()))
    Path("site/b/signed.tsv").write_text(Path("own.tsv").read_text())
    with pytest.raises(errors.BadFileError, match="copied into the index") as raised:
        loaded("s3://b/signed.tsv")
    stored = [f"{path} {path.read_bytes()}" for path in Path("user-cache").rglob("*") if path.is_file()]
    assert stored and SECRET not in f"{said} {raised.value} {caplog.text} {stored}"


def test_https_trusts_the_bundle_that_is_named(server, monkeypatch):
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=test"),
        datetime.datetime.now(),
    )
    day, host = (
        datetime.timedelta(days=1),
        x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]),
    )
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day).add_extension(
        host, False
    )
    pem = serialization.Encoding.PEM
    Path("trusted.pem").write_bytes(certificate.sign(key, hashes.SHA256()).public_bytes(pem))
    Path("key.pem").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("trusted.pem", "key.pem")
    with servers.Server("site", tls) as secure:
        with pytest.raises(errors.RankwiseError, match="certificate"):
            loaded(f"{secure.url}/b/clips/rows.tsv")
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", "trusted.pem")
        assert loaded(f"{secure.url}/b/clips/rows.tsv") == loaded("site/b/clips/rows.tsv")
