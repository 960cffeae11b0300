import json

import pytest
from fixtures.world import tpuenv
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

from ci import compat_page
from ci.names import by_reading
from ci.names.__main__ import encode
from tpuenv._internal.compat import names


@pytest.mark.parametrize("query", ["jax==0.6.2", "JAX 0.6.2", "jax[tpu]=0.6.2", "jaxlib==0.6.2"])
def test_what_goes_with_a_release(query):
    (row,) = tpuenv("compat", *query.split(), "--json").json["releases"]
    assert row["needs"] == {"jaxlib": "==0.6.2", "libtpu": "==0.0.17.*"}
    assert row["shares_libtpu_with"] == ["torch_xla 2.8.0", "torch_xla 2.8.1"]


def test_from_the_other_side_and_what_has_no_partner():
    assert "torch_xla 2.8.1" in tpuenv("compat", "torch==2.8.0+cpu").out
    assert "newest known" in tpuenv("compat", "torch==2.10", status=1).err
    tpuenv("compat", "requests", status=2)


@pytest.mark.parametrize("query", ["vllm-tpu==0.32.0", "vLLM 0.32"])
def test_vllms_set_is_followed_through_its_pins(query):
    (row,) = tpuenv("compat", *query.split(), "--json").json["releases"]
    assert row["needs"] == {
        "tpu-inference": "==0.32.0",
        "jax": "==0.11.2",
        "jaxlib": "==0.11.2",
        "libtpu": "==0.0.48",
        "torch": "==2.10.0",
        "torchvision": "==0.25.0",
        "torchax": "==0.0.13",
    }
    assert (row["python"], row["install"]) == ("3.12", "pip install vllm-tpu==0.32.0")


@pytest.mark.parametrize("query", ["TorchTPU 0.2.0", "torch==2.12", "libtpu==0.0.51"])
def test_torch_tpu_keeps_off_the_libtpus_that_it_cant_read(query):
    (row,) = tpuenv("compat", *query.split(), "--json").json["releases"]
    assert row["needs"] == {"libtpu": "!=0.0.50.1,!=0.0.53.*,>=0.0.50", "torch": "<=2.15.0,>=2.11.0"}
    assert row["install"] == "pip install torch-tpu==0.2.0 'libtpu!=0.0.50.1,!=0.0.53.*'"
    assert "torch-tpu" not in tpuenv("compat", "libtpu==0.0.53.3").out


def test_maxtext_is_installed_with_the_releases_that_it_was_tested_with():
    assert "'maxtext[tpu]==0.2.7' --resolution=lowest" in tpuenv("compat", "maxtext==0.2.7").out
    assert "The newest known is maxtext 0." in tpuenv("compat", "maxtext==9", status=1).err


def test_a_names_history():
    assert tpuenv("compat", "np.float").out == "numpy.float: removed in 1.24\n"
    tpuenv("compat", "jax.teleport", status=1)


def test_the_page_is_current():
    assert compat_page.PATH.read_text() == compat_page.text()


def test_names_are_read_as_an_import_would_leave_them():
    source = """
from .inner import *
import os.path, typing as t
try:
    from x import a as b
except ImportError:
    c, [d] = 1, [2]
if t.TYPE_CHECKING:
    checker_only = 1
_deprecations = {"old": ("soon gone", _old), "gone": ("removed", None)}
del t
"""
    found = by_reading.names(
        {
            "p/__init__.py": source.encode(),
            "p/inner.py": b"__all__ = ['e']\ne = f = 1",
            "p/_src/x.py": b"g = 1",
        }
    )
    assert found == {
        "p": {"os", "b", "c", "d", "e", "old"},
        "p.inner": {"e", "f"},
        "p._src": set(),
        "p._src.x": set(),
    }


@given(st.lists(st.dictionaries(st.sampled_from(["p", "q"]), st.sets(st.sampled_from("abc"))), min_size=1))
def test_a_table_reads_back(releases):
    measured = {Version(f"1.{number}"): modules for number, modules in enumerate(releases)}
    table = names.Table(list(measured), False, json.loads(encode(measured, False))["modules"])
    assert {version: table.of_release(version) for version in measured} == measured
    lives = names.lives(table, "p", "a")
    for version, modules in measured.items():
        assert any(life.first <= version <= life.last for life in lives) == ("a" in modules.get("p", ()))
