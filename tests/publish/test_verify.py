import base64
import hashlib
import json

import pytest
from fixtures.certificates import certified, check
from fixtures.machines import record
from fixtures.world import tpuenv
from msgspec.structs import replace

from tpuenv._internal.certify.records import Records
from tpuenv._internal.model import machine
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.oci import reference
from tpuenv._internal.publish.verify import CERTIFICATE_TYPE
from tpuenv._internal.registry import attachments
from tpuenv._internal.registry.attachments import Attachment
from tpuenv._internal.registry.client import Repository
from tpuenv._internal.registry.push import Push
from tpuenv._internal.utils import files


@pytest.fixture
def attach(published, registry):
    """Takes the image's attachments away, and gives a function that adds one."""
    del registry.manifests[files.digest(registry.manifests["t"]).replace(":", "-")]

    def add(content, signature=b""):
        push = Push(Repository(reference.parse(published), Store().http, push=True))
        attachments.attach(
            push, registry.manifests["t"], {"c": Attachment(CERTIFICATE_TYPE, content, signature)}
        )

    return add


def bundle(content):
    digest = {"algorithm": "SHA2_256", "digest": base64.b64encode(hashlib.sha256(content).digest()).decode()}
    return json.dumps({"messageSignature": {"messageDigest": digest}}).encode()


def test_it_shows_the_evidence_and_says_that_nothing_is_signed(published, engine):
    engine.checks = [check(message="It imports.\x1b[2J")]
    tpuenv("certify", "t")
    tpuenv("publish", "t", published.removesuffix(":t"))
    out = tpuenv("verify", published).out
    assert "It imports." in out and "\x1b" not in out and "The certificate is unsigned" in out


def test_a_level_below_the_required_one_fails(published):
    assert tpuenv("verify", published, "--require=compiled", "--json", status=1).json["level"] == "simulated"


def test_what_is_missing_is_named(published, attach):
    assert "has no certificate" in tpuenv("verify", published, status=1).err
    assert "not in the registry" in tpuenv("verify", published + "ypo", status=1).err


def test_certificates_that_cant_be_believed(published, attach):
    (own,) = Records().all()
    attach(files.pretty(certified()))
    attach(files.pretty(replace(own, predicate=replace(own.predicate, level="hardware"))))
    attach(files.pretty(own), bundle(b"something else"))
    attach(b"[")
    said = tpuenv("verify", published, status=1).err
    for reason in ("for another digest", "claims hardware", "signature is bad", "not a tpuenv certificate"):
        assert reason in said
    attach(files.pretty(own), bundle(files.pretty(own)))
    ran = tpuenv("verify", published, "--json")
    assert ran.json["signature"] == "unchecked" and ran.err.count("is not counted") == 4


def test_a_changed_blob_is_noticed(published, registry):
    (own,) = Records().all()
    registry.blobs[files.digest(files.pretty(own))] += b" "
    assert "other bytes" in tpuenv("verify", published, status=3).err


@pytest.mark.parametrize("has_referrers", [False, True])
def test_a_certificate_from_the_tpu_joins_the_published_image(
    published, registry, programs, monkeypatch, tmp_path, has_referrers
):
    registry.has_referrers = has_referrers
    report = {
        "mode": "hardware",
        "busy": False,
        "complete": True,
        "checks": [check(), check(level="hardware")],
    }
    programs.add("docker", f"print(json.dumps({report}) if words[0] == 'run' else 28)")
    tpu = machine.detect(record(tmp_path / "root", "v4-8"))
    monkeypatch.setattr(machine, "detect", lambda: tpu)
    for accelerator in ("v4-8", "v4-32"):
        found = tpuenv("certify", published, "--attach", "--accelerator", accelerator, "--json").json
    assert {"--privileged", published.replace(":t", f"@{found['digest']}")} <= set(
        programs.calls("docker")[-2]
    )
    verified = tpuenv("verify", published, "--require=hardware", "--json").json
    assert (
        verified["levels"] == {"v4-8": "hardware", "v4-32": "hardware"} and verified["accelerator"] == "v4-8"
    )
    assert "only for v4-8, v4-32" in tpuenv("verify", published, "--accelerator=v6e-8", status=1).err


def test_a_failure_is_not_attached(published, programs):
    programs.add("docker", "sys.exit(words[0] == 'run')")
    assert tpuenv("certify", published, "--attach", "--json", status=1).json["attached"] is False
    tpuenv("verify", published)
