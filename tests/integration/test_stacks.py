"""The real MaxText, vLLM and TorchTPU, and a real jax and flax that only `import flax` lets through."""

from pathlib import Path

import pytest
from fixtures.world import read_lock, tpuenv

pytestmark = [pytest.mark.integration, pytest.mark.heavy, pytest.mark.usefixtures("folder")]

ROLLING = 'python = "3.13"\naccelerator = "v6e-4"\nrequirements = ["jax[tpu]", "flax"]\n'


def certified(target, status=0):
    found = tpuenv("certify", target, "--engine=sandbox", "--json", status=status).json
    return {check["name"]: check for check in found["checks"]}


@pytest.mark.parametrize(
    ("target", "check"),
    [("maxtext", "train:maxtext"), ("vllm-tpu", "platform:vllm"), ("torch-tpu", "train:torch_tpu")],
)
def test_a_stack_does_its_own_work_beside_virtual_chips(target, check):
    assert certified(target)[f"virtual:{check}"]["status"] == "passed"


def test_torch_works_without_libtpu(capfd):
    code = "import torch; print(torch.ones(3).sum().item())"
    tpuenv("run", "torch-tpu-no-tpu", "--engine=sandbox", "--", "python", "-c", code)
    assert "3.0" in capfd.readouterr().out


def test_a_jax_that_breaks_nnx_does_not_certify_and_an_upgrade_steps_around_it():
    Path("images").mkdir()
    for name in ("broken", "rolling"):
        Path(f"images/{name}.toml").write_text(ROLLING)
    tpuenv("lock", "broken", "--as-of=2026-12-30")
    assert read_lock("broken").versions["jax"] == "0.12.2"
    assert "importing flax.nnx" in certified("broken", status=1)["import:flax"]["message"]

    tpuenv("lock", "rolling", "--as-of=2026-12-20")
    (found,) = tpuenv("lock", "rolling", "--upgrade", "--certify", "--as-of=2026-12-30", "--json").json[
        "targets"
    ]
    assert found["versions"]["jax"] == "0.12.1" and "flax.nnx" in str(found["held_back"])
