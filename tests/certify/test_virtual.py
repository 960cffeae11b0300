"""The checks that run beside virtual chips."""

import pytest
from fixtures.certificates import Scripted, certified, check

from tpuenv._internal.rehearse import jaxlib
from tpuenv._internal.utils.process import Outcome
from tpuenv.errors import UnreachableError


def asked(engine):
    return [
        one.removeprefix("--only=") for one in engine.beside_chips["command"] if one.startswith("--only=")
    ]


def test_the_suite_runs_as_on_hardware_and_claims_none():
    engine = Scripted(virtual_checks=[check(name="topology:jax", level="hardware")])
    found = certified(engine)
    assert "--mode=hardware" in engine.beside_chips["command"] and engine.beside_chips["compiler"] == "open"
    assert {"import:*", "topology:jax", "spawn:torch_xla", "train:flax", "train:torch_xla"} < set(
        asked(engine)
    )
    last = found.predicate.checks[-1]
    assert (last.name, last.level, found.level) == ("virtual:topology:jax", "simulated", "simulated")
    assert not found.predicate.on_hardware


def test_an_import_that_dies_only_beside_a_chip_fails_the_certificate():
    assert certified(Scripted(virtual_checks=[check("crashed", name="import:torch")])).level == "failed"


def test_a_slice_is_checked_on_one_hosts_chips():
    engine = Scripted()
    certified(engine, accelerator="v6e-64")
    assert engine.beside_chips["accelerator"]["accelerator_type"] == "v6e-8"


def test_with_no_compiler_only_the_imports_are_claimed(monkeypatch):
    def offline(*_):
        raise UnreachableError("There is no network.", "")

    monkeypatch.setattr(jaxlib, "find", offline)
    certified(engine := Scripted())
    assert asked(engine) == ["import:*"]


@pytest.mark.parametrize(
    ("said", "level"), [(b"Killed", "failed"), (b"ModuleNotFoundError: No module named 'smoke'", "simulated")]
)
def test_no_report_is_a_failure_unless_the_engine_runs_on_another_machine(said, level):
    engine = Scripted()
    suite = engine.run
    engine.run = lambda image, container: (
        Outcome(1, b"", said) if container.mounts else suite(image, container)
    )
    found = certified(engine)
    assert found.level == level
    assert not any(
        one.name.startswith("virtual:") and one.status == "passed" for one in found.predicate.checks
    )
