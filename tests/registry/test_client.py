import json
import os
from pathlib import Path

import pytest
from fixtures.registry import LOGIN, PASSWORD, USER
from fixtures.server import serve
from fixtures.world import locked, tpuenv

from tpuenv._internal.network.downloads import Store
from tpuenv._internal.oci.reference import parse
from tpuenv._internal.registry.client import Repository
from tpuenv._internal.utils import files
from tpuenv.errors import OutsideError

DATA = b"a layer"
DIGEST = files.digest(DATA)


def repository(registry):
    return Repository(parse(f"{registry.host}/team/tpu"), Store().http, push=True)


def configure(**settings):
    Path(os.environ["DOCKER_CONFIG"], "config.json").write_text(json.dumps(settings))


@pytest.mark.parametrize("login", ["basic", "bearer"])
def test_dockers_stored_login_is_used_and_a_missing_one_is_named(registry, login):
    registry.login = login
    with pytest.raises(OutsideError, match="401") as refusal:
        repository(registry).put_blob(DIGEST, DATA)
    assert f"docker login {registry.host}" in refusal.value.hint
    configure(auths={registry.host: {"auth": LOGIN}})
    assert repository(registry).put_blob(DIGEST, DATA) == len(DATA)
    assert registry.blobs == {DIGEST: DATA}


@pytest.mark.parametrize(("user", "secret"), [(USER, PASSWORD), ("<token>", "fresh")])
def test_a_credential_helper_is_asked(registry, tmp_path, monkeypatch, user, secret):
    helper = tmp_path / "docker-credential-own"
    helper.write_text(f"#!/bin/sh\necho '{json.dumps({'Username': user, 'Secret': secret})}'\n")
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    configure(credHelpers={registry.host: "own"})
    registry.login = "bearer"
    assert repository(registry).put_blob(DIGEST, DATA) == len(DATA)


def test_a_token_that_expires_is_renewed(registry):
    configure(auths={registry.host: {"auth": LOGIN}})
    registry.login, client = "bearer", repository(registry)
    client.put_blob(DIGEST, DATA)
    registry.token = "second"
    assert client.document(f"blobs/{DIGEST}", DIGEST) == DATA


def test_a_password_never_goes_to_a_login_without_https(registry):
    configure(auths={registry.host: {"auth": LOGIN}})
    registry.login, registry.realm = "bearer", "http://login.invalid/token"
    with pytest.raises(OutsideError, match="not HTTPS"):
        repository(registry).put_blob(DIGEST, DATA)


def test_a_storage_service_sees_no_credentials_and_is_not_trusted(registry, tmp_path):
    configure(auths={registry.host: {"auth": LOGIN}})
    registry.login, registry.blobs[DIGEST] = "basic", DATA
    (tmp_path / DIGEST).write_bytes(DATA)
    with serve(tmp_path) as storage:
        registry.storage = storage.url
        assert repository(registry).document(f"blobs/{DIGEST}", DIGEST) == DATA
        assert all("Authorization" not in headers for _, headers in storage.requests)
        (tmp_path / DIGEST).write_bytes(b"another")
        with pytest.raises(OutsideError, match="other bytes"):
            repository(registry).document(f"blobs/{DIGEST}", DIGEST)


@pytest.mark.parametrize("fault", ["cut", 429, 503])
def test_an_upload_that_fails_in_passing_is_sent_again(registry, fault):
    faults = [fault, fault]
    registry.fault = lambda method, _: method == "PUT" and faults and faults.pop()
    assert repository(registry).put_blob(DIGEST, DATA) == len(DATA)
    assert not faults and repository(registry).put_blob(DIGEST, DATA) == 0


def test_build_pushes_only_what_is_missing(mirror, registry):
    locked("six")
    name = f"{registry.host}/team/tpu:dev"
    first = tpuenv("build", "t", "--push", name, "--json").json
    assert first["uploaded_bytes"] == sum(map(len, registry.blobs.values()))
    assert files.digest(registry.manifests["dev"]) == first["digest"]
    assert tpuenv("build", "t", "--push", f"{name}2", "--json").json["uploaded_bytes"] == 0
