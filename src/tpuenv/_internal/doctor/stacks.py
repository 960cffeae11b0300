"""Commands for vLLM, MaxText, TorchTPU and TensorFlow, each of which chooses its own libtpu."""

from collections.abc import Mapping

from packaging.version import Version

from tpuenv._internal.compat import companions, matched, rules

VLLM = ("vllm-tpu", "tpu-inference")
_TF_PAGE = "https://storage.googleapis.com/libtpu-tf-releases/index.html"


def vllm(installed: Mapping[str, Version]) -> str:
    """Gives the command for the vllm-tpu that matches the report's vLLM, or else for the newest."""
    own = next(filter(None, map(installed.get, (*VLLM, "vllm"))), None)
    known = companions.available("vllm-tpu", installed.get("python")) or list(companions.table()["vllm-tpu"])
    # A checkout calls itself 0.0.0 or 0.1.dev1, which says nothing of its age.
    chosen = next((version for version in known if own and known[0] <= own <= version), known[-1])
    install = matched.pip_install([f"vllm-tpu=={chosen}"])
    if "vllm-tpu" in installed and "vllm" not in installed:
        return install
    # Both own the folder `vllm`, so removing one leaves the other without its files.
    return f"pip uninstall -y vllm vllm-tpu && {install}"


def tensorflow(installed: Mapping[str, Version]) -> str:
    """Gives the command for the build of the report's TensorFlow that can use a TPU."""
    own = installed.get("tensorflow")
    alike = [v for v in companions.table()["tensorflow-tpu"] if own and v.release[:2] == own.release[:2]]
    return matched.pip_install(
        [f"tensorflow-tpu=={alike[-1]}" if alike else "tensorflow-tpu", "-f", _TF_PAGE]
    )


def install(installed: Mapping[str, Version]) -> str:
    """Gives the command that restores the set of the stack that the report lists, or nothing."""
    if installed.keys() & set(VLLM):
        return vllm(installed)
    if (version := installed.get("maxtext")) and companions.find("maxtext", version):
        return f"{matched.maxtext_install(version)} --reinstall"
    if version := installed.get("torch-tpu"):
        return matched.pip_install([f"torch-tpu=={version}", *_torch_tpus_needs(version, installed)])
    return ""


def _torch_tpus_needs(version: Version, installed: Mapping[str, Version]) -> list[str]:
    """Holds a torch that suits, and adds the bounds on libtpu that the metadata lacks."""
    arguments = [rule.wanted for rule in rules.of_release("torch-tpu", version)]
    torch, allowed = installed.get("torch"), companions.needs("torch-tpu", version).get("torch")
    return [*arguments, f"torch=={torch}"] if torch and allowed and torch in allowed else arguments
