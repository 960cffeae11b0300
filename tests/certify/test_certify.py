import json

import msgspec
import pytest
from fixtures.certificates import Scripted, certified, check
from fixtures.machines import record
from fixtures.world import locked, tpuenv
from hypothesis import given
from hypothesis import strategies as st

from tpuenv._internal.certify.records import Records
from tpuenv._internal.model import certificate, machine
from tpuenv._internal.utils import files
from tpuenv.errors import InputError, OutsideError

ON_TPU = [check(), check(level="hardware")]


@pytest.fixture
def v4(tmp_path):
    return machine.detect(record(tmp_path, "v4-8"))


@pytest.mark.parametrize(
    ("checks", "level"),
    [
        ([check()], "simulated"),
        ([check(), check(level="compiled")], "compiled"),
        ([check(), check("skipped", "compiled")], "simulated"),
        ([check(), check("crashed", "compiled")], "failed"),
        ([check(), check("hung")], "failed"),
        ([check("skipped"), check(level="compiled")], "failed"),
        ([], "failed"),
        ([check(level="compiled")], "failed"),
    ],
)
def test_the_level_is_the_highest_whose_checks_all_passed(checks, level):
    assert certified(Scripted(checks)).level == level


@pytest.mark.parametrize(
    "engine",
    [
        Scripted(status=137),
        Scripted(report={"complete": False}),
        Scripted(report={"checks": 1}),
        Scripted(ON_TPU, report={"mode": "hardware"}),
        Scripted(ON_TPU),
    ],
)
def test_a_suite_that_doesnt_account_for_itself_has_failed(engine):
    found = certified(engine)
    assert found.level == "failed" and found.predicate.checks[-1].evidence["output"] == "last words"


def test_only_a_run_on_the_tpu_has_a_network_and_the_machines_variables(v4, monkeypatch):
    monkeypatch.setenv("TPU_WORKER_ID", "0")
    monkeypatch.setenv("TPU_PROCESS_ADDRESSES", "local")
    assert certified(engine := Scripted(ON_TPU), tpu=v4).level == "hardware"
    assert (
        engine.container.env["TPU_WORKER_ID"] == "0" and "TPU_PROCESS_ADDRESSES" not in engine.container.env
    )
    for options in ({"no_tpu": True}, {"accelerator": "v6e-8"}):
        assert certified(engine := Scripted(), tpu=v4, **options).level == "simulated"
        assert (engine.container.tpu, engine.container.env) == (None, {"TPU_SKIP_MDS_QUERY": "1"})


def test_another_chip_than_the_targets_is_what_gets_certified(v4):
    assert certified(Scripted(ON_TPU), "colab", tpu=v4).predicate.accelerator == "v4-8"


def test_a_host_of_a_slice_certifies_the_slice(v4, monkeypatch):
    monkeypatch.setenv("TPU_ACCELERATOR_TYPE", "v4-32")
    assert certified(engine := Scripted(ON_TPU), tpu=v4).predicate.accelerator == "v4-32"
    assert "--accelerator=v4-32" in engine.container.command
    assert not certified(Scripted(), tpu=v4, accelerator="v4-8").predicate.on_hardware


def test_absent_hosts_give_no_certificate_unless_the_image_failed_too(v4):
    absent = check("failed", "hardware", "multi-host:jax") | {"evidence": {"missing": []}}
    with pytest.raises(OutsideError, match="Not all 4 hosts of this v4-32"):
        certified(Scripted([check(), absent], 1), tpu=v4, accelerator="v4-32")
    assert certified(Scripted([check("failed"), absent], 1), tpu=v4, accelerator="v4-32").level == "failed"


def test_an_older_suite_that_lacks_the_slice_has_not_failed(v4):
    refusal = {"error": "Cannot use the spec: it has no accelerator 'v4-64', only v4-8."}
    with pytest.raises(InputError, match="too old to know v4-64"):
        certified(Scripted([], 2, refusal), tpu=v4, accelerator="v4-64")


def test_a_chip_with_no_type_is_refused_and_not_simulated(tmp_path):
    with pytest.raises(InputError, match="4 tpu8t chips are no known accelerator"):
        certified(tpu=machine.detect(record(tmp_path, "tpu8t")))


def test_a_busy_or_unreachable_tpu_gives_no_certificate(v4):
    with pytest.raises(OutsideError, match="in use"):
        certified(Scripted(status=3, report={"busy": True}), tpu=v4)
    with pytest.raises(OutsideError, match="no device node"):
        certified(tpu=machine.Tpu("v4", 4, ()))


def test_a_later_pass_never_replaces_hardware_and_a_failure_only_hides_it(v4):
    records, levels = Records(), []
    for engine, tpu in [
        (Scripted(ON_TPU), v4),
        (Scripted(), None),
        (Scripted(status=1), None),
        (Scripted(), None),
    ]:
        records.save(found := certified(engine, tpu=tpu))
        levels += [one.level for one in records.all(found.digest)]
    assert levels == ["hardware", "hardware", "failed", "hardware"]
    assert [one.predicate.accelerator for one in records.all(found.digest)] == ["v4-8"]


def test_a_failure_on_the_tpu_outlasts_a_pass_without_it(v4):
    Records().save(certified(Scripted([check("failed", "hardware")], 1), tpu=v4))
    Records().save(found := certified())
    assert [one.level for one in Records().all(found.digest)] == ["failed"]


@given(st.text(), st.sampled_from(["passed", "failed", "skipped"]))
def test_a_certificate_reads_back_whole(message, status):
    found = certified(Scripted([check(status, message=message)]))
    assert certificate.decode(files.pretty(found), "it") == found


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"level": "hardware"}, "claims hardware"),
        ({"level": "hardware", "on_hardware": True, "checks": ON_TPU[1:]}, "support failed"),
        ({"level": "hardware", "checks": ON_TPU}, "didn't run on a TPU"),
        ({"level": "compiled", "no_tpu": True, "checks": [check(), check(level="compiled")]}, "no libtpu"),
        ({"format": 2}, "format 2"),
        ({"lock": 1}, "not a"),
    ],
)
def test_a_certificate_that_cant_be_believed(change, said):
    data = msgspec.to_builtins(certified())
    data["predicate"] |= change
    with pytest.raises(InputError, match=said):
        certificate.decode(json.dumps(data), "it")


def test_the_command_stores_lists_and_enforces(mirror, engine, tmp_path):
    lock = locked("six")
    passed = tpuenv("certify", "t", "--json", "--output", "t.json").json
    statement = json.loads((tmp_path / "project/t.json").read_text())
    assert (
        statement["_type"] == "https://in-toto.io/Statement/v1"
        and statement["predicate"]["lock"] == lock.digest
    )
    assert (
        f"sha256:{statement['subject'][0]['digest']['sha256']}"
        == tpuenv("build", "t", "--json").json["digest"]
    )
    assert (passed["level"], passed["checks"][0]["status"]) == ("simulated", "passed")
    assert {row["name"]: row["level"] for row in tpuenv("list", "--json").json["targets"]}["t"] == "simulated"
    assert tpuenv("certify", "t", "--require", "hardware", "--json", status=1).json["level"] == "simulated"
    engine.checks, engine.status = [check("hung", message="Still importing jax.")], 1
    assert "import:jax hung: Still importing jax." in tpuenv("certify", "t", status=1).out
