"""A TPU VM, which describes its slice only in its metadata. The server is a mock on loopback."""

import os

import pytest
from fixtures import metadata
from fixtures.certificates import Scripted, certified, check
from fixtures.machines import record
from fixtures.server import serve
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tpuenv._internal.certify import field_report
from tpuenv._internal.model import detection, machine
from tpuenv.errors import OutsideError

ADDRESSES = [f"10.0.0.{number}" for number in range(4)]
ON_TPU = [check(), check(level="hardware")]


@pytest.fixture
def server(tmp_path, monkeypatch):
    metadata.write(tmp_path / "served", "v4-32", ADDRESSES, 2)
    with serve(tmp_path / "served") as running:
        monkeypatch.setenv("GCE_METADATA_IP", running.url.removeprefix("http://"))
        monkeypatch.delenv("TPU_SKIP_MDS_QUERY")
        yield running


@pytest.fixture
def vm(tmp_path):
    return metadata.mark_as_googles(record(tmp_path / "root", "v4-32"))


def type_of(root):
    return machine.detect(root).accelerator().accelerator_type


def test_one_host_certifies_its_whole_slice(server, vm):
    found = certified(engine := Scripted(ON_TPU), tpu=machine.detect(vm))
    assert found.predicate.accelerator == "v4-32" and "--accelerator=v4-32" in engine.container.command
    assert engine.container.env["GCE_METADATA_IP"] == os.environ["GCE_METADATA_IP"]
    assert all(headers["Metadata-Flavor"] == "Google" for _, headers in server.requests)


def test_the_report_has_the_slice_and_no_other_metadata(server, vm, tmp_path):
    found = field_report.describe_machine(tmp_path, root=vm)["tpu"]
    assert (found["accelerator"], found["hosts"]) == ("v4-32", 4)
    assert found["metadata"] == {
        "TPU_ACCELERATOR_TYPE": "v4-32",
        "TPU_HOST_BOUNDS": "1,1,4",
        "TPU_WORKER_HOSTNAMES": ",".join(ADDRESSES),
        "TPU_WORKER_ID": "2",
    }


@pytest.mark.parametrize(("bounds", "expected"), [("1,1,1", "v4-8"), ("", "v4-32")])
def test_a_variable_beats_the_metadata_unless_it_is_empty(server, vm, monkeypatch, bounds, expected):
    monkeypatch.setenv("TPU_HOST_BOUNDS", bounds)
    assert type_of(vm) == expected


@pytest.mark.parametrize("kept", ["tpu-env", "accelerator-type", "worker-network-endpoints"])
def test_any_one_attribute_gives_the_size(server, vm, kept):
    for path in (server.root / metadata.ATTRIBUTES).iterdir():
        if path.name != kept:
            path.unlink()
    assert type_of(vm) == "v4-32"


def test_only_a_vm_of_googles_with_chips_asks(server, vm, tmp_path, monkeypatch):
    no_chips = metadata.mark_as_googles(record(tmp_path / "plain", None))
    assert detection.Machine(no_chips).metadata(os.environ) == {}
    assert type_of(record(tmp_path / "elsewhere", "v4-32")) == "v4-8"
    for value in ("1", "0", ""):
        monkeypatch.setenv("TPU_SKIP_MDS_QUERY", value)
        assert type_of(vm) == "v4-8"
    assert server.requests == []


def test_index_only_allows_no_server_that_is_named_otherwise_than_by_a_loopback_address(
    server, vm, monkeypatch
):
    monkeypatch.setenv("GCE_METADATA_IP", f"localhost:{server.server_port}")
    assert (type_of(vm), server.requests) == ("v4-8", [])
    monkeypatch.delenv("TPUENV_INDEX_ONLY")
    assert type_of(vm) == "v4-32"


@pytest.mark.parametrize("fault", [500, 302, lambda handler: handler.wfile.write(b"no HTTP\r\n") and 500])
def test_a_server_that_fails_or_redirects_declares_nothing(server, vm, fault):
    server.policy, server.redirect = {"attributes": fault}, f"{server.url}/other"
    assert machine.detect(vm).declared() is None
    assert "/other" not in [path for path, _ in server.requests]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(st.binary() | st.from_regex(rb"(TPU_)?(HOST_BOUNDS|ACCELERATOR_TYPE): '[-v0-9,]*'\n", fullmatch=True))
def test_any_answer_gives_a_type_of_these_chips(server, vm, text):
    for path in (server.root / metadata.ATTRIBUTES).iterdir():
        path.write_bytes(text)
    assert type_of(vm).startswith("v4-")


def test_a_slice_in_doubt_gives_no_certificate_even_if_a_test_hung_first(vm):
    evidence = {"missing": [], "doubt": "Nothing names it.", "hint": "Name it."}
    unsure = check("failed", "hardware", "topology:jax", "It hung.") | {"evidence": evidence}
    with pytest.raises(OutsideError, match=r"slice is uncertain.*It hung") as caught:
        certified(Scripted([check(), check("hung", "hardware", "test:a"), unsure], 3), tpu=machine.detect(vm))
    assert caught.value.hint == "Name it."


def test_hidden_chips_give_no_certificate(vm, monkeypatch):
    monkeypatch.setenv("TPU_VISIBLE_CHIPS", "0,1,2,3")
    assert certified(Scripted(ON_TPU), tpu=machine.detect(vm)).level == "hardware"
    monkeypatch.setenv("TPU_VISIBLE_CHIPS", "0")
    with pytest.raises(OutsideError, match="TPU_VISIBLE_CHIPS hides"):
        certified(Scripted(ON_TPU), tpu=machine.detect(vm))
