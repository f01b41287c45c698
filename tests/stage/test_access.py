import base64
import ssl

import grpc
import pytest
import trustme

from otel_deadline_processor.access import Tokens
from otel_deadline_processor.errors import SetupError
from tests.ingest.wire import as_json, request
from tests.servers import Stage, fetch, until
from tests.stage.sending import Writer, over_grpc, verdicts

WRITE, READ = "write-secret", "read-secret"
READS = ("/", "/metrics", "/api/units", f"/api/operations/{'0' * 32}", f"/operations/{'0' * 32}")


@pytest.fixture(scope="module")
def local():
    with Stage() as stage:
        yield stage


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder, authority, tls = tmp_path_factory.mktemp("tls"), trustme.CA(), ssl.create_default_context()
    authority.configure_trust(tls)
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    issued.private_key_pem.write_to_path(folder / "key.pem")
    env = {"OTEL_DEADLINE_WRITE_TOKEN": WRITE, "OTEL_DEADLINE_READ_TOKEN": READ}
    with Stage("--tls-cert", folder / "cert.pem", "--tls-key", folder / "key.pem", env=env, tls=tls) as stage:
        stage.authority = authority.cert_pem.bytes()
        yield stage
        assert "secret" not in stage.log()


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example:4318"},
        {"Host": "127.0.0.1.example"},
        {"Host": "["},
        {"Origin": "https://elsewhere.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
    ],
)
def test_on_loopback_a_foreign_page_can_neither_read_nor_write(local, headers):
    assert {local.get(path, headers).status for path in READS} == {403}
    assert local.post(request(Writer()()), headers).status == 403


@pytest.mark.parametrize(
    "headers",
    [{"Host": "localhost:9"}, {"Host": "[::1]:4318"}, {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}],
)
def test_tunnels_and_links_from_other_tools_still_work(local, headers):
    assert local.get("/api/units", headers).status == 200


@pytest.mark.parametrize("offered", [None, "Bearer wrong", f"Bearer {READ}", WRITE, "Bearer é"])
def test_only_the_write_token_writes(guarded, offered):
    headers = {"Content-Type": "application/json"} | ({"Authorization": offered} if offered else {})
    assert fetch(f"{guarded.url}/v1/traces", as_json(request()), headers=headers, tls=guarded.tls).status == 401


@pytest.mark.parametrize("offered", [None, "Bearer wrong", f"Bearer {WRITE}", "Basic !!!x"])
def test_only_the_read_token_reads(guarded, offered):
    headers = {"Authorization": offered} if offered else {}
    assert {fetch(guarded.url + path, headers=headers, tls=guarded.tls).status for path in READS} == {401}


def test_both_ports_take_the_right_token_over_tls(guarded):
    by_http, by_grpc = Writer(), Writer()
    assert guarded.post(request(by_http()), {"Host": "stage.example"}).status == 200
    over_grpc(guarded.grpc, request(by_grpc()), token=WRITE, certificate=guarded.authority)
    until(lambda: verdicts(guarded, by_http) and verdicts(guarded, by_grpc))
    as_a_browser = {"Authorization": "Basic " + base64.b64encode(f"anyone:{READ}".encode()).decode()}
    assert guarded.get("/api/units", as_a_browser).status == 200
    with pytest.raises(grpc.RpcError) as raised:
        over_grpc(guarded.grpc, request(), token=READ, certificate=guarded.authority)
    assert raised.value.code() == grpc.StatusCode.UNAUTHENTICATED


def test_a_token_can_come_from_a_file_and_must_be_its_own(monkeypatch, tmp_path):
    (tmp_path / "token").write_bytes(f"\ufeff{READ}\r\n".encode())
    monkeypatch.setenv("OTEL_DEADLINE_READ_TOKEN_FILE", str(tmp_path / "token"))
    tokens = Tokens.from_environment()
    assert (tokens.allow("read", f"bearer {READ}"), tokens.allow("read", ""), READ in repr(tokens)) == (
        True,
        False,
        False,
    )
    monkeypatch.setenv("OTEL_DEADLINE_WRITE_TOKEN", READ)
    with pytest.raises(SetupError, match="must differ"):
        Tokens.from_environment()
