import json
from pathlib import Path

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from fixtures.certificates import certified, check
from fixtures.world import locked, tpuenv
from msgspec.structs import replace
from packageurl import PackageURL

from tpuenv._internal.cache.directory import Cache
from tpuenv._internal.model.project import Project
from tpuenv._internal.oci.image import Image
from tpuenv._internal.publish import sbom
from tpuenv._internal.utils import files

pytestmark = pytest.mark.usefixtures("mirror", "engine")


@pytest.fixture
def place(registry):
    return f"{registry.host}/team/tpuenv"


def tags(registry):
    return {name: files.digest(data) for name, data in registry.manifests.items() if name[:6] != "sha256"}


@pytest.mark.parametrize("has_referrers", [False, True])
def test_what_is_published_verifies_and_a_second_time_costs_nothing(registry, place, has_referrers):
    registry.has_referrers = has_referrers
    locked("six")
    digest = tpuenv("certify", "t", "--json").json["digest"]
    first = tpuenv("publish", "t", place, "--json").json
    assert (first["reference"], first["digest"]) == (f"{place}:t", digest)
    assert first["uploaded_bytes"] == sum(map(len, registry.blobs.values()))
    assert tags(registry) == {"t": digest, f"t-20260101-{digest[7:19]}": digest}
    assert (digest.replace(":", "-") in registry.manifests) is not has_referrers
    before = dict(registry.manifests)
    assert tpuenv("publish", "t", place, "--json").json["uploaded_bytes"] == 0
    assert registry.manifests == before
    found = tpuenv("verify", f"{place}:t", "--json").json
    assert (found["digest"], found["level"], found["signature"]) == (digest, "simulated", "unsigned")


def test_whichever_write_fails_users_stay_on_the_previous_image(published, registry, place):
    old = tags(registry)
    locked("six", more='[env]\nNEW = "1"')
    new = tpuenv("certify", "t", "--json").json["digest"]
    state, failures = (dict(registry.manifests), dict(registry.blobs)), 0
    while True:
        registry.manifests, registry.blobs = map(dict, state)
        allowed = iter(range(failures))
        registry.fault = lambda method, _, a=allowed: method == "PUT" and next(a, None) is None and 403
        if tpuenv("publish", "t", place, status=(0, 3)).status == 0:
            break
        assert tpuenv("verify", published, "--json").json["digest"] == old["t"]
        failures += 1
    assert failures > 8 and tags(registry).items() >= (old | {"t": new}).items()


def test_an_uncertified_or_failed_image_is_refused(registry, place, engine):
    locked("six")
    assert "has no certificate" in tpuenv("publish", "t", place, status=1).err
    tpuenv("certify", "t")
    assert "compiled is required" in tpuenv("publish", "t", place, "--require=compiled", status=1).err
    engine.checks, engine.status = [check("failed")], 1
    tpuenv("certify", "t", status=1)
    engine.checks, engine.status = [check()], 0
    tpuenv("certify", "t", "--accelerator=v6e-8")
    assert "failed on v4-8" in tpuenv("publish", "t", place, status=1).err
    assert not registry.blobs


def test_an_image_without_its_runtime_never_takes_the_targets_name(registry, place):
    assert "kaggle-2024-03-no-tpu" in tpuenv("publish", "kaggle", place, status=1).err
    locked("six")
    tpuenv("certify", "t", "--no-tpu")
    tpuenv("publish", "t", place, status=1)
    assert tpuenv("publish", "t-no-tpu", place, "--json").json["reference"] == f"{place}:t-no-tpu"
    assert "t" not in registry.manifests


def test_a_certificate_can_come_from_another_job(place, monkeypatch, tmp_path):
    locked("six")
    tpuenv("certify", "t", "--output", "t.json")
    monkeypatch.setenv("TPUENV_HOME", str(tmp_path / "elsewhere"))
    files.write(Path("other.json"), files.pretty(certified()))
    assert "is for sha256:" in tpuenv("publish", "t", place, "--certificate", "other.json", status=1).err
    tpuenv("publish", "t", place, "--certificate", "t.json")


def test_a_dated_tag_is_never_moved(published, registry, place):
    dated = next(tag for tag in tags(registry) if tag != "t")
    registry.manifests[dated] = b"{}"
    assert "must never move" in tpuenv("publish", "t", place, status=1).err
    assert registry.manifests[dated] == b"{}"


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["{}:latest"], 2, "takes none"),
        (["{}", "--key", "absent.key"], 2, "no key"),
        (["{}", "--key", ""], 2, "empty"),
        (["{}", "--keyless"], 3, "TPUENV_INDEX_ONLY"),
    ],
)
def test_bad_options_are_refused_before_anything_is_sent(registry, place, words, status, said):
    assert said in tpuenv("publish", "colab", *(word.format(place) for word in words), status=status).err
    assert not registry.requests


@pytest.mark.parametrize("no_tpu", [False, True])
def test_the_sbom_is_cyclonedx_and_lists_every_file_of_the_image(no_tpu):
    lock = Project().lock(Project().target("colab"))
    # The schema's validator compares every two components, so a few of each kind stand for the rest.
    wheels = tuple(pin for pin in lock.wheels if pin.name in ("jax", "libtpu", "torch-xla"))
    lock = replace(lock, debs=lock.debs[:5], conda=(lock.interpreter,), wheels=wheels)
    text = sbom.document(Image(lock, (), Cache(), no_tpu)).decode()
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    _, *components = json.loads(text)["components"]
    purls = [PackageURL.from_string(component["purl"]) for component in components]
    kinds = {"deb": lock.debs, "conda": lock.conda, "pypi": lock.wheels}
    assert [(purl.type, purl.name, purl.version) for purl in purls] == [
        (kind, pin.name, pin.version)
        for kind, pins in kinds.items()
        for pin in pins
        if not (no_tpu and pin.name == "libtpu")
    ]
    assert len({component["bom-ref"] for component in components}) == len(components)
