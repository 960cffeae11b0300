"""Fixes for vLLM, MaxText, TorchTPU and TensorFlow, each of which chooses its own libtpu."""

from collections.abc import Mapping

from packaging.version import Version

from tpuenv._internal.compat import companions, rules
from tpuenv._internal.doctor.fix import Fix

VLLM = ("vllm-tpu", "tpu-inference")
TENSORFLOWS = ("tensorflow", "tensorflow-tpu", "tensorflow-cpu")
"""These own the same folder, so removing one leaves the others without their files."""
_TF_PAGE = "https://storage.googleapis.com/libtpu-tf-releases/index.html"


def vllm(installed: Mapping[str, Version]) -> Fix:
    """Installs the vllm-tpu that matches the report's vLLM, or else the newest."""
    own = next(filter(None, map(installed.get, (*VLLM, "vllm"))), None)
    known = companions.available("vllm-tpu", installed.get("python")) or list(companions.table()["vllm-tpu"])
    # A checkout calls itself 0.0.0 or 0.1.dev1, which says nothing of its age.
    chosen = next((version for version in known if own and known[0] <= own <= version), known[-1])
    if "vllm-tpu" in installed and "vllm" not in installed:
        return Fix(installs=(f"vllm-tpu=={chosen}",))
    # Both own the folder `vllm`, so removing one leaves the other without its files.
    return Fix(
        removes=("vllm", "vllm-tpu"),
        installs=(f"vllm-tpu=={chosen}",),
        advice="This replaces a vLLM that was built from source too.",
    )


def tensorflow(installed: Mapping[str, Version]) -> Fix:
    """Installs the build of the report's TensorFlow that can use a TPU."""
    own = installed.get("tensorflow")
    alike = [v for v in companions.table()["tensorflow-tpu"] if own and v.release[:2] == own.release[:2]]
    wanted = f"tensorflow-tpu=={alike[-1]}" if alike else "tensorflow-tpu"
    return Fix(installs=(wanted,), options=("-f", _TF_PAGE))


def install(installed: Mapping[str, Version]) -> Fix | None:
    """Restores the set of the stack that the report lists, if it lists one."""
    if installed.keys() & set(VLLM):
        return vllm(installed)
    if (version := installed.get("maxtext")) and companions.find("maxtext", version):
        # MaxText's lower bounds are the releases that it was tested with.
        return Fix(installs=(f"maxtext[tpu]=={version}",), options=("--resolution=lowest", "--reinstall"))
    if version := installed.get("torch-tpu"):
        return Fix(installs=(f"torch-tpu=={version}", *_torch_tpus_needs(version, installed)))
    return None


def _torch_tpus_needs(version: Version, installed: Mapping[str, Version]) -> list[str]:
    """Holds a torch that suits, and adds the bounds on libtpu that the metadata lacks."""
    arguments = [rule.wanted for rule in rules.of_release("torch-tpu", version)]
    torch, allowed = installed.get("torch"), companions.needs("torch-tpu", version).get("torch")
    return [*arguments, f"torch=={torch}"] if torch and allowed and torch in allowed else arguments
