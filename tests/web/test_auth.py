"""Tokens, other sites, other names and limits, against a real server on loopback."""

import logging
import socket
import stat

import pytest

from appliance.errors import InputError
from appliance.messages import Command, Reply
from appliance.web import server
from appliance.web.settings import USUAL_PORT
from appliance.web.tokens import read_tokens

READS = ("/", "/journal", "/review", "/metrics", "/api/status", "/api/health", "/api/items", "/api/items.csv")
RESET = "/api/orders/reset"


def test_an_order_needs_the_operators_token_in_a_header(station):
    line = station()
    token, viewer = line.tokens.operator, line.tokens.viewer
    assert line.client.post("/api/session", headers=line.operator).json() == {"operator": True}
    assert list(line.client.cookies.values()) == [viewer]
    for headers in (
        {},
        {"Authorization": "Bearer"},
        {"Authorization": f"Bearer {viewer}"},
        {"Authorization": f"Bearer {token[:-1]}"},
        {"Authorization": "Bearer é".encode()},
        {"Cookie": f"linesift-{line.port}={token}"},
    ):
        assert line.client.post(f"{RESET}?token={token}", headers=headers).status_code == 401
    assert line.client.post("/api/kept/1/1/review", json={"verdict": "pass"}).status_code == 401
    assert line.client.get(RESET, headers=line.operator).status_code == 405
    assert not line.orders
    assert line.client.post(RESET, headers=line.operator, json={"operator": "B shift"}).json() == {"text": "done"}
    assert line.orders == [Command(verb="reset", actor="page 127.0.0.1 (B shift)")]


def test_refused_unknown_and_malformed_orders(station):
    line = station()
    line.answer = Reply(False, "no alarm stands")
    refused = line.client.post(RESET, headers=line.operator)
    assert (refused.status_code, refused.json()) == (409, {"error": "no alarm stands"})
    assert line.client.post("/api/orders/promote", headers=line.operator, json={"value": "/x"}).status_code == 404
    for body in (b"[", b"\xff", b"[" * 5000, b'{"actor": "root"}', b'{"value": "a\\nb"}', b'{"item": -1}'):
        assert line.client.post("/api/orders/lot", headers=line.operator, content=body).status_code == 400
    assert len(line.orders) == 1


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "rebound.example"},
        {"Host": "rebound.example", "Origin": "http://rebound.example", "X-Forwarded-Host": "localhost"},
        {"Host": "127.0.0.1.rebound.example"},
        {"Host": "rebound.example@localhost"},
        {"Host": "["},
    ],
)
def test_another_site_or_name_gets_nothing_even_with_the_token(station, headers):
    line = station()
    for method, path in (("POST", RESET), ("OPTIONS", RESET), ("GET", "/api/status"), ("GET", "/metrics")):
        reply = line.client.request(method, path, headers=line.operator | headers)
        assert reply.status_code == 403 and "access-control-allow-origin" not in reply.headers
    assert not line.orders


@pytest.mark.parametrize("web", [{"listen": "0.0.0.0"}, {"names": ["Cell-1.example"]}])
def test_where_others_can_connect_looking_needs_a_token(station, monkeypatch, web):
    bind = socket.create_server
    monkeypatch.setattr(socket, "create_server", lambda address, **rest: bind(("127.0.0.1", address[1]), **rest))
    line = station(**web)
    for path in (
        *READS,
        "/api/report.html",
        "/api/events",
        "/api/kept",
        "/api/pictures/1/1",
        "/static/%2e%2e/api/status",
    ):
        reply = line.client.get(path)
        assert reply.status_code in (401, 404) and "cell-1" not in reply.text
    assert line.client.post("/api/session").status_code == 401
    viewer = {"Authorization": f"Bearer {line.tokens.viewer}"}
    assert line.client.get("/metrics", headers=viewer).status_code == 200
    assert "HttpOnly" in line.client.post("/api/session", headers=viewer).headers["set-cookie"]
    assert {line.client.get(path).status_code for path in READS} == {200}
    assert line.client.post(RESET).status_code == 401
    assert line.client.get("/", headers={"Host": "cell-1.example"}).status_code == (200 if "names" in web else 403)


def test_pages_cannot_be_framed_or_load_from_elsewhere(station):
    line = station()
    for path in ("/", "/static/line.js", "/api/status", "/nothing"):
        headers = line.client.get(path).headers
        assert "default-src 'self'" in headers["content-security-policy"]
        assert "frame-ancestors 'none'" in headers["content-security-policy"]
        assert (headers["x-content-type-options"], headers["cache-control"]) == ("nosniff", "no-store")
    for path in ("/static/%2e%2e/tokens.py", "/static/%00", "/static/" + "a" * 5000):
        assert line.client.get(path).status_code == 404


def test_the_token_is_private_lasting_and_in_no_other_file_or_log(station, caplog):
    caplog.set_level(logging.DEBUG, "appliance")
    line = station()
    line.client.post(RESET, headers=line.operator)
    line.server.close()
    line.start()
    assert line.client.post(RESET, headers=line.operator).status_code == 200
    secret = line.tokens.operator
    (holder,) = [file for file in line.journal.path.parent.iterdir() if secret.encode() in file.read_bytes()]
    assert stat.S_IMODE(holder.stat().st_mode) == 0o600
    assert secret not in caplog.text + line.settings.model_dump_json() + repr(line.tokens)


def test_a_token_file_of_ones_own(tmp_path):
    file = tmp_path / "token"
    file.write_bytes(b"\xef\xbb\xbf" + b"k" * 24 + b"\r\n")
    file.chmod(0o644)
    with pytest.raises(InputError, match="chmod 600"):
        read_tokens(file)
    file.chmod(0o640)
    assert read_tokens(file).operator == "k" * 24
    for text in (b"", b"1234", b"k" * 2000, ("k" * 24).encode("utf-16")):
        file.write_bytes(text)
        with pytest.raises(InputError, match="is no token"):
            read_tokens(file)


def test_a_taken_port_is_an_error_only_if_it_was_asked_for(station, monkeypatch):
    first = station()
    monkeypatch.setattr("appliance.web.server.USUAL_PORT", first.port)
    assert station(port=None).port not in (first.port, USUAL_PORT)
    first.server.close()
    with socket.create_server(("127.0.0.1", first.port)), pytest.raises(InputError, match=r"another web\.port"):
        first.start()


def test_large_requests_are_refused(station):
    line = station()
    assert line.client.post(RESET, headers=line.operator, content=b" " * 70_000).status_code == 413
    assert line.client.post(RESET, headers=line.operator, content=iter([b" " * 35_000] * 2)).status_code == 413
    with socket.create_connection(("127.0.0.1", line.port), 30) as link:
        link.sendall(b"GET / HTTP/1.1\r\nX: " + b"a" * 17_000)
        assert link.recv(100).split()[1] in (b"400", b"431")
    assert not line.orders


def dropped(link):
    try:
        while link.recv(65536):
            pass
    except ConnectionResetError:
        pass
    return True


def test_a_request_that_never_ends_is_dropped(station, monkeypatch):
    monkeypatch.setattr(server, "PATIENCE_S", 0.2)
    line = station()
    whole = "GET /api/health HTTP/1.1\r\nHost: localhost\r\n\r\n"
    post = f"POST {RESET} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {line.tokens.operator}\r\n"
    for start in ("", "GET / HT", whole + "GET /", post + "Content-Length: 9\r\n\r\n{"):
        with socket.create_connection(("127.0.0.1", line.port), 30) as link:
            link.sendall(start.encode())
            assert dropped(link)
    assert not line.orders


def test_one_client_cannot_take_every_connection(station, monkeypatch):
    monkeypatch.setattr(server, "MAX_FROM_ONE", 3)
    monkeypatch.setattr(server, "PATIENCE_S", 600)
    line = station()
    links = [socket.create_connection(("127.0.0.1", line.port), 30, ("127.0.0.2", 0)) for _ in range(4)]
    assert dropped(links[-1])
    assert line.client.get("/api/status").status_code == 200
    for link in links:
        link.close()
