"""torch_xla's Pallas kernels with the real frameworks, in images beside virtual chips."""

import json
from pathlib import Path

import pytest
from fixtures.world import tpuenv, write_target

pytestmark = [pytest.mark.integration, pytest.mark.heavy]

WITHOUT_THE_GUARD = """
import sys
sys.meta_path[:] = [one for one in sys.meta_path if type(one).__module__ != "tpuenv_frameworks"]
"""


@pytest.fixture(autouse=True)
def _empty_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_target_with_the_extra_runs_flash_attention_and_certifies():
    write_target("kernels", "torch_xla[pallas]", extends="tpu-vm-v4")
    tpuenv("lock", "kernels")
    tpuenv("certify", "kernels", "--engine=sandbox", "--output", "certificate.json")
    checks = json.loads(Path("certificate.json").read_text())["predicate"]["checks"]
    statuses = {check["name"]: check["status"] for check in checks}
    assert statuses["virtual:pallas:torch_xla"] == statuses["virtual:train:flax"] == "passed"


def test_the_check_fails_where_jax_would_load_a_second_libtpu():
    Path("sitecustomize.py").write_text(WITHOUT_THE_GUARD)
    suite = 'PYTHONPATH="$PWD" tpuenv-smoke --mode=hardware --only=one-libtpu:torch_xla'
    options = ["--compiler=open", "--engine=sandbox", "--patience=600", "--json"]
    found = tpuenv("rehearse", "tpu-vm-v4", *options, "--", "sh", "-c", suite, status=1).json
    assert "jax would load its own libtpu beside torch_xla's" in found["output"]


def test_a_jax_that_suits_torch_xlas_libtpu_shares_it():
    options = ["--compiler=open", "--engine=sandbox", "--patience=600", "--json"]
    suite = "tpuenv-smoke --json --mode=hardware --only=one-libtpu:torch_xla | grep -o 'Flash attention.*'"
    found = tpuenv("rehearse", "colab", *options, "--", "sh", "-c", suite).json
    assert "Flash attention ran, and needs only one libtpu" in found["output"]
