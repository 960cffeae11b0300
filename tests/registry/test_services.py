"""Each service of docs/services.md, as its stand-in behaves."""

import base64
import hashlib
import json
import os
import ssl
from pathlib import Path
from types import SimpleNamespace

import pytest
import requests
from fixtures import services
from fixtures.images import publish, pushing, tiny
from fixtures.registry import LOGIN, Handler
from fixtures.world import tpuenv

from tpuenv._internal.model.manifest import Deb
from tpuenv._internal.network import http
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.oci.reference import parse
from tpuenv._internal.publish import sbom, stage
from tpuenv._internal.registry import attachments, client
from tpuenv._internal.utils import files, parallel
from tpuenv.errors import InputError, OutsideError

SECOND = {"/a": "second"}


@pytest.fixture
def server(request):
    with services.serve(request.param) as server:
        logins = {"auths": {server.host: {"auth": LOGIN}}}
        Path(os.environ["DOCKER_CONFIG"], "config.json").write_text(json.dumps(logins))
        server.place = f"{server.host}/team/tpu"
        yield server


def on(*handlers):
    return pytest.mark.parametrize("server", handlers, indirect=True)


def refusal(function, *arguments):
    with pytest.raises(OutsideError) as caught:
        function(*arguments)
    return f"{caught.value.message} {caught.value.hint}"


def sign(content):
    digest = {"algorithm": "SHA2_256", "digest": base64.b64encode(hashlib.sha256(content).digest()).decode()}
    return json.dumps({"messageSignature": {"messageDigest": digest}}).encode()


@on(*services.REGISTRIES)
def test_an_image_is_published_verified_and_kept(server):
    first, second, place = tiny(), tiny(SECOND), server.place
    publish(first, place, SimpleNamespace(sign=sign))
    found = tpuenv("verify", f"{place}:t", "--json")
    assert (found.json["digest"], found.json["signature"], found.err) == (first.digest, "unchecked", "")
    (bill,) = attachments.find(pushing(place).repository, first.digest, sbom.MEDIA_TYPE)
    assert bill.content == sbom.document(first)
    stage.push_uncertified(second, pushing(place), "dev")
    assert "has no certificate" in tpuenv("verify", f"{place}:dev", status=1).err
    with pytest.raises(InputError, match="certified image"):
        stage.push_uncertified(second, pushing(place), "t")
    publish(second, place)
    for image, tag in ((second, "t"), (first, stage.dated_tag(first))):
        assert tpuenv("verify", f"{place}:{tag}", "--json").json["digest"] == image.digest


@on(services.Ghcr)
def test_ghcr_denies_a_workflow_that_the_package_doesnt_know(server):
    server.strict = True
    assert "Manage Actions access" in refusal(publish, tiny(), server.place)


@on(services.DockerHub)
def test_docker_hubs_limit_on_pulls_is_not_waited_for(server):
    server.strict = True
    assert "docker login" in tpuenv("verify", f"{server.place}:t", status=3).err
    assert sum(method == "GET" and "/manifests/" in path for method, path, _ in server.requests) == 2


@on(services.Ecr)
def test_ecr_needs_the_repository_and_may_have_immutable_tags(server):
    assert "Create the repository" in refusal(publish, tiny(), f"{server.host}/absent")
    server.strict = True
    publish(tiny(), server.place)
    second = tiny(SECOND)
    assert "let the target's own tag" in refusal(publish, second, server.place)
    tpuenv("verify", f"{server.place}:{stage.dated_tag(second)}")


@on(services.Harbor)
def test_harbors_policy_is_named_and_stops_no_publish(server):
    server.strict = True
    publish(tiny(), server.place)
    publish(second := tiny(SECOND), server.place)
    assert server.manifests["t"] == second.manifest
    assert "not signed by cosign" in tpuenv("verify", f"{server.place}:t", status=3).err


@on(services.GitLab)
def test_the_detail_of_a_refusal_is_quoted(server):
    put = pushing(server.place).repository.put_manifest
    assert "unknown media type: x/y" in refusal(put, "t", "any", b'{"artifactType": "x/y"}')


@pytest.mark.parametrize("listed", ["application/vnd.oci.empty.v1+json", None])
def test_a_certificate_that_is_listed_under_another_type_is_found(registry, listed):
    publish(image := tiny(), f"{registry.host}/a")
    index = json.loads(registry.manifests[tag := image.digest.replace(":", "-")])
    for entry in index["manifests"]:
        del entry["artifactType"]
        entry |= {"artifactType": listed} if listed else {}
    registry.manifests[tag] = json.dumps(index).encode()
    assert tpuenv("verify", f"{registry.host}/a:t").err == ""


@pytest.mark.parametrize("status", [401, 403, 429, 500])
@pytest.mark.parametrize("has_referrers", [False, True])
def test_a_failing_referrers_api_is_never_taken_for_no_certificate(
    registry, monkeypatch, has_referrers, status
):
    monkeypatch.setattr(http, "FIRST_PAUSE", 0)
    registry.has_referrers = has_referrers
    publish(tiny(), f"{registry.host}/a")
    registry.fault = lambda _, path: "/referrers/" in path and status
    assert f"HTTP {status}" in tpuenv("verify", f"{registry.host}/a:t", status=3 if has_referrers else 0).err


@pytest.mark.parametrize("body", [b"[]", b"<html>", b'{"token": 1}', b'{"token": "a\\nb"}', b"{}"])
def test_a_login_service_that_sends_no_token_is_named(registry, monkeypatch, body):
    route = Handler.route
    monkeypatch.setattr(
        Handler,
        "route",
        lambda h, path, *rest: h.answer(200, body) if path == "/token" else route(h, path, *rest),
    )
    registry.login = "bearer"
    assert "sent no token" in tpuenv("verify", f"{registry.host}/a:t", status=3).err


@pytest.mark.parametrize(
    ("status", "headers"),
    [
        (307, {"Location": "http://["}),
        (307, {"Location": "http://localhost:port/"}),
        (401, {"WWW_Authenticate": "Bearer realm=,service"}),
        (401, {"WWW_Authenticate": 'Bearer realm="http://["'}),
        (429, {"Retry_After": "9" * 400}),
        (429, {"Retry_After": "Fri, 01 Jan 2999 00:00:00 GMT"}),
    ],
)
def test_a_malformed_answer_is_an_error_and_no_traceback(registry, monkeypatch, status, headers):
    monkeypatch.setattr(http, "FIRST_PAUSE", 0)
    monkeypatch.setattr(Handler, "route", lambda handler, *_: handler.answer(status, **headers))
    assert "error: " in tpuenv("verify", f"{registry.host}/a:t", status=3).err


@pytest.mark.parametrize(
    "layer", [b"", b"junk", attachments.pack_plain("a", os.urandom(999), b"")[1][:500]], ids=len
)
def test_a_damaged_plain_attachment_holds_nothing(layer):
    assert attachments.unpack_plain(layer) == (b"", b"")


def test_an_upload_outlasts_a_stall_that_would_end_a_connect(registry, monkeypatch, tmp_path):
    handle = Handler.do_PUT
    monkeypatch.setattr(client, "TIMEOUT", (0.1, 60))
    monkeypatch.setattr(Handler, "do_PUT", lambda handler: (parallel.sleep(0.4), handle(handler)))
    (path := tmp_path / "layer").write_bytes(bytes(32 << 20))
    pushing(f"{registry.host}/a").blob(f"sha256:{files.file_hash(path)}", path)
    assert [method for method, _, _ in registry.requests].count("PUT") == 1


@pytest.mark.parametrize(("cause", "attempts"), [(ssl.SSLEOFError, 4), (ssl.SSLCertVerificationError, 1)])
def test_a_cut_under_tls_is_retried_and_a_bad_certificate_is_not(cause, attempts):
    made = []

    def attempt():
        made.append(1)
        raise requests.exceptions.SSLError from cause()

    assert ("SSL_CERT_FILE" in refusal(http.retrying, "https://localhost/", attempt)) is (attempts == 1)
    assert len(made) == attempts


def test_docker_hub_has_one_name():
    assert parse("index.docker.io/python") == parse("Docker.io/python") == parse("python")


@pytest.fixture
def archive(monkeypatch):
    with services.snapshot() as server:
        monkeypatch.setenv("TPUENV_DEBIAN_MIRROR", server.url)
        monkeypatch.setenv("TPUENV_DEBIAN_SNAPSHOT", server.url)
        server.files = {hashlib.sha1(data).hexdigest(): data for data in (b"%d" % n for n in range(12))}
        fixed = {"name": "a", "version": "1", "size": 1, "destination": "/"}
        url = "https://deb.debian.org/debian-security/pool/a.deb"
        server.pins = [
            Deb(url=url, sha1=sha1, sha256=files.digest(data)[7:], **fixed)
            for sha1, data in server.files.items()
        ]
        yield server


def test_the_snapshot_archive_gets_one_request_at_a_time_and_its_pauses(archive):
    archive.faults = [None, None, (429, 1), *[(503, 0)] * 5, (504, 0)]
    (store := Store()).fetch_all(archive.pins)
    assert [store.fetch(pin).read_bytes() for pin in archive.pins] == list(archive.files.values())
    assert archive.offences == archive.faults == []


def test_a_pause_that_is_too_long_to_wait_for_is_named(archive):
    archive.faults = [(429, 3600)]
    assert "again in 3600 s" in refusal(Store().fetch, archive.pins[0])
