"""Variables on their way into and out of a `%%tpuenv` cell."""

import sys
import types

import numpy
import pytest

from tpuenv._internal.prefix.inside import passing


def passed(folder, value):
    passing.save(folder, ["x"], {"x": value})
    return passing.load(folder, ["x"])["x"]


@pytest.fixture
def jax(monkeypatch):
    """A module of that name, with an array and a class that is none."""
    module = types.ModuleType("jax")
    array = {"dtype": "int64", "__array__": lambda *_, **__: numpy.arange(3)}
    module.Array = type("Array", (), {"__module__": "jax", **array})
    module.Mesh = type("Mesh", (), {"__module__": "jax"})
    monkeypatch.setitem(sys.modules, "jax", module)
    return module


def test_a_frameworks_array_arrives_as_numpys_wherever_it_lies(tmp_path, jax):
    found = passed(tmp_path, {"losses": [jax.Array()], "step": 3})
    assert found["step"] == 3 and found["losses"][0].tolist() == [0, 1, 2]
    assert b"jax" not in (tmp_path / "x").read_bytes()


def test_what_cant_be_passed_is_named(tmp_path, jax):
    with pytest.raises(ValueError, match=r"x can't be passed: .*could take the TPU"):
        passed(tmp_path, jax.Mesh())
    with pytest.raises(ValueError, match="x can't be passed"):
        passed(tmp_path, lambda: 1)
    with pytest.raises(NameError, match="no variable y"):
        passing.save(tmp_path, ["y"], {})
