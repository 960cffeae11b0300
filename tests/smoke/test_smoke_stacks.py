"""The checks of MaxText, vLLM and TorchTPU, and the parts of a package that are imported with it."""

from pathlib import Path

import pytest

STAND_INS = Path(__file__).parent / "stand_ins"
CPU_TORCH = "class accelerator:\n    def current_accelerator(): return None"
# Every use of this torch gives the same object, which trains nothing.
UNTRAINED_TORCH = """
class Anything:
    type = "tpu"
    __getattr__ = __call__ = lambda self, *_, **__: self
    item = lambda self: 0.5
    tolist = lambda self: []
def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)
    return Anything()
"""


def install_maxtext(image, fault=""):
    image.install_jax()
    trainer = (STAND_INS / "tiny_maxtext.py").read_text() + fault
    files = {"maxtext/__init__.py": "", "maxtext/trainers/pre_train/train.py": trainer}
    image.install("maxtext", files, named=False)


def install_vllm(image, fault="", worker=""):
    image.install_jax()
    files = {
        "vllm/__init__.py": "",
        "vllm/platforms.py": (STAND_INS / "tiny_vllm.py").read_text() + fault,
        "vllm/plugins.py": "def load_general_plugins(): pass",
        "vllm/entrypoints/llm.py": "",
        "vllm/entrypoints/openai/api_server.py": "",
    }
    image.install("vllm-tpu", files)
    image.install("tpu-inference", {"tpu_inference/worker/tpu_worker.py": worker}, named=False)


def install_torch_tpu(image, torch=""):
    image.install("torch", {"torch.py": torch}, named=False)
    image.install("torch-tpu", {"torch_tpu.py": ""})


def only(image, name):
    check = image.run("--only", name).checks[name]
    return check["status"], check["message"]


@pytest.mark.parametrize(
    ("fault", "status", "said"),
    [
        ("", "passed", "fell from 5.3000 to 4.8000 on 4 CPU"),
        ("from flax import nnx", "failed", "while importing MaxText's trainer"),
        ("LOSSES.pop()", "failed", "ran 4 of its 5 steps"),
        ("COUNTED_DEVICES = 1", "failed", "the devices hold 128"),
        ("LOSSES = [1.0] * 5", "failed", "first loss is 1,"),
        ("LOSSES[3] = float('nan')", "failed", "does not fall"),
    ],
)
def test_maxtext(image, fault, status, said):
    install_maxtext(image, fault)
    found, message = only(image, "train:maxtext")
    assert found == status and said in message


@pytest.mark.parametrize(
    ("fault", "worker", "status", "said"),
    [
        ("", "", "passed", "chose TpuPlatform, loaded its worker, and found 32.00 GiB"),
        ("current_platform = UnspecifiedPlatform()", "", "failed", "chose UnspecifiedPlatform, not"),
        ("", "from vllm import gone", "failed", "importing tpu_inference.worker.tpu_worker"),
        ("MEMORY = 0", "", "failed", "finds no memory"),
    ],
)
def test_vllm(image, host, fault, worker, status, said):
    host.add_v4()
    install_vllm(image, fault, worker)
    found, message = only(image, "platform:vllm")
    assert found == status and said in message


@pytest.mark.parametrize(
    ("torch", "said"),
    [(CPU_TORCH, "gave torch no `tpu` device"), (UNTRAINED_TORCH, "loss differs from NumPy's")],
)
def test_torch_tpu_fails(image, host, torch, said):
    host.add_v4()
    install_torch_tpu(image, torch)
    status, message = only(image, "train:torch_tpu")
    assert status == "failed" and said in message


def test_with_no_chips_vllm_and_torch_tpu_have_no_check(image):
    install_vllm(image)
    install_torch_tpu(image)
    run = image.run("--only", "platform:*", "--only", "train:*", "--only", "topology:*")
    assert run.statuses == {"topology:jax": "passed"}


def test_torch_tpu_is_imported_only_where_it_can_open_a_libtpu(image):
    install_torch_tpu(image)
    skipped = image.run("--only", "import:*").checks["import:torch-tpu"]
    assert (skipped["status"], skipped["level"]) == ("skipped", "compiled")
    assert skipped["evidence"] == {"absent": "libtpu"} and "opens libtpu" in skipped["message"]
    assert image.run("--only", "import:*", TPU_LIBRARY_PATH="/x.so").statuses["import:torch-tpu"] == "passed"
    image.spec["packages"]["libtpu"] = "1.0"
    passed = image.run("--only", "import:*").checks["import:torch-tpu"]
    assert (passed["status"], passed["level"]) == ("passed", "simulated")


@pytest.mark.parametrize(
    ("nnx", "status", "said"),
    [
        (None, "passed", "Imported flax, flax.linen from"),
        ("", "passed", "Imported flax, flax.linen, flax.nnx from"),
        ("from jax import gone", "failed", "while importing flax.nnx: ImportError"),
        ("import jax.gone", "failed", "while importing flax.nnx: ModuleNotFoundError"),
        ("import optional.part", "passed", "flax.linen from flax 1.0. flax.nnx needs optional, which"),
    ],
)
def test_the_parts_that_a_release_has_are_imported_though_no_target_names_it(image, nnx, status, said):
    image.install_jax()
    parts = {} if nnx is None else {"flax/nnx/__init__.py": nnx}
    image.install("flax", {"flax/__init__.py": "", "flax/linen.py": "", **parts}, named=False)
    found, message = only(image, "import:flax")
    assert found == status and said in message


def test_a_list_of_imports_gets_no_others(image):
    image.install("flax", {"flax.py": "1 / 0"}, named=False)
    image.install("mine", {"mine.py": ""})
    image.spec["must_import"] = ["mine"]
    assert image.run("--only", "import:*").statuses == {"import:mine": "passed"}
