"""What is peculiar to web servers: names, redirects, proxies and certificates."""

import pickle
import ssl
from datetime import timedelta

import pytest

from recordio import Reader, RecordIOError
from recordio.storage.files import open_file
from tests.stores import WebServer


@pytest.fixture
def hub(store, tmp_path):
    """Redirects to the store, with a signature that is good for the present `hub.period`."""
    with WebServer(tmp_path / "nothing") as hub:
        hub.period = 0
        hub.intercept = lambda request: (302, {"Location": f"{store.url}{request.path}?signed={hub.period}"})
        store.intercept = lambda request: not request.path.endswith(f"={hub.period}") and (403, {})
        yield hub


def test_a_name_is_sent_as_it_is_written(store):
    assert Reader(f"{store.url}/data%2Fa.rec?to=x%2Fy")[3] == store.records[3]
    assert all(r.path.startswith("/data%2Fa.") and r.path.endswith("?to=x%2Fy") for r in store.requests)


def test_a_redirect_is_followed_once_and_again_when_it_expires(store, hub):
    reader = Reader(f"{hub.url}/data/a.rec")
    assert reader.read_many(range(0, 100, 10)) == store.records[::10]
    assert len(hub.requests) == len({request.path for request in hub.requests})
    assert b"signed" not in pickle.dumps(reader)
    hub.requests.clear()
    hub.period, store.delay = 1, 0.05
    for _ in range(2):
        assert reader.read_many(range(0, 100, 10)) == store.records[::10]
    assert [request.path for request in hub.requests] == ["/data/a.rec"]
    store.intercept = lambda _: (403, {})
    with pytest.raises(PermissionError):
        reader[0]


def test_a_login_does_not_follow_a_redirect_to_another_server(store, hub):
    headers = {"Authorization": "Bearer made-up", "X-Job": "7"}
    open_file(f"{hub.url}/data/a.rec", {"client_options": {"default_headers": headers}}).read(0, 4)
    open_file(hub.url.replace("//", "//me:made-up@") + "/data/a.rec").read(0, 4)
    assert [r.headers["Authorization"] for r in hub.requests] == ["Bearer made-up", "Basic bWU6bWFkZS11cA=="]
    assert [r.headers["Authorization"] for r in store.requests] == [None] * 4
    assert store.requests[0].headers["X-Job"] == "7"


def test_a_loop_of_redirects_is_an_error(store):
    store.intercept = lambda _: (307, {"Location": "/again"})
    with pytest.raises(RecordIOError, match="redirects more than"):
        open_file(f"{store.url}/data/a.rec")


def test_connections_are_used_again(store, url):
    file = open_file(url, store.options)
    for offset in range(0, 1_000_000, 100_000):
        file.read(offset, 300_000)
    assert len({request.port for request in store.requests}) <= 2


def test_the_wrong_range_is_refused(store):
    file = open_file(f"{store.url}/data/a.rec")
    store.intercept = lambda _: (206, {"Content-Range": f"bytes 0-3/{file.size}", "ETag": file.version.etag})
    with pytest.raises(RecordIOError, match="sent bytes 0-3 when asked for 8-11"):
        file.read(8, 4)


@pytest.mark.parametrize("how", ["option", "environment", "excluded"])
def test_a_proxy_is_used(store, tmp_path, monkeypatch, how):
    with WebServer(store.folder) as proxy:
        given = {"timeout": timedelta(seconds=20)}
        if how == "environment":
            monkeypatch.setenv("HTTP_PROXY", proxy.url)
        else:
            given |= {"proxy_url": proxy.url, "proxy_excludes": "127.0.0.1" * (how == "excluded")}
        assert (
            Reader(f"{store.url}/data/a.rec", storage_options={"client_options": given})[1]
            == store.records[1]
        )
        assert (bool(proxy.requests), bool(store.requests)) == (how != "excluded", how == "excluded")


@pytest.mark.parametrize("scheme", ["s3", "https"])
def test_a_certificate_is_checked(store, scheme):
    authority, context = (
        pytest.importorskip("trustme").CA(),
        ssl.create_default_context(ssl.Purpose.CLIENT_AUTH),
    )
    authority.issue_cert("127.0.0.1").configure_cert(context)
    secure = WebServer(store.folder)
    secure.socket = context.wrap_socket(secure.socket, server_side=True)
    options = store.options | {"endpoint": secure.url.replace("http", "https")}
    url = "s3://data/a.rec" if scheme == "s3" else options["endpoint"] + "/data/a.rec"
    with secure:
        with pytest.raises(RecordIOError, match="certificate") as caught:
            open_file(url, options)
        assert "retries" not in str(caught.value)
        options["client_options"] = {"root_certificate": authority.cert_pem.bytes()}
        assert list(Reader(url, storage_options=options)) == store.records
        if scheme == "https":
            secure.intercept = lambda _: (302, {"Location": f"{store.url}/data/a.rec"})
            with pytest.raises(RecordIOError, match="plain HTTP"):
                open_file(url, options)


def test_wrong_client_options_are_named(store):
    for given in ({"timeuot": "1s"}, {"timeout": "3 fortnights"}):
        with pytest.raises(ValueError, match=r"timeuot|fortnights"):
            open_file(f"{store.url}/data/a.rec", {"client_options": given})
