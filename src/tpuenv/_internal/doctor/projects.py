"""Maps modules to projects on the index. Only known ones are suggested, as a guess may be a stranger's."""

import re
import sys
from collections.abc import Iterable
from functools import cache

from tpuenv._internal.compat import companions
from tpuenv._internal.compat.releases import LIBTPUS, STACK

_RENAMED = {
    "_XLAC": "torch-xla",
    "PIL": "pillow",
    "absl": "absl-py",
    "aqt": "aqtp",
    "cv2": "opencv-python",
    "haiku": "dm-haiku",
    "orbax": "orbax-checkpoint",
    "sklearn": "scikit-learn",
    "tree": "dm-tree",
    "tunix": "google-tunix",
    "vllm": "vllm-tpu",
    "yaml": "pyyaml",
}
_KNOWN = {
    *STACK,
    *companions.NAMES,
    *_RENAMED.values(),
    *("einops", "fsspec", "gcsfs", "grain", "matplotlib", "ml-collections", "psutil", "requests"),
    *("sentencepiece", "setuptools", "tensorboard", "tensorflow-datasets", "tpu-info", "tqdm", "wandb"),
    *("cloud-tpu-client", "lightning", "pytorch-lightning", "tensorboardx", "tensorflow-text", "tf-keras"),
}
_PARTS = {
    "jax": ("jaxlib", "numpy", "scipy", *LIBTPUS),
    "jaxlib": ("jax",),
    "torch-xla": ("torch", *LIBTPUS),
    "torch-tpu": ("torch", "libtpu"),
    "torch": ("numpy",),
    "torchvision": ("torch",),
    "torchaudio": ("torch",),
    "tensorflow": ("tensorflow-cpu", "tensorflow-tpu"),
    "tpu-inference": ("vllm-tpu",),
    "vllm": ("vllm-tpu",),
    **dict.fromkeys(("chex", "dm-haiku", "equinox", "flax", "optax", "orbax-checkpoint"), ("jax",)),
}
"""What a package can't work without, or another build of it."""
_LEFT_PYTHON = {"distutils", "imp", "asyncore", "asynchat", "audioop", "cgi", "imghdr", "pipes", "lib2to3"}


def distribution(module: str) -> str:
    top = module.partition(".")[0]
    return _RENAMED.get(top, top.lower().replace("_", "-"))


def is_known(project: str) -> bool:
    return project in _KNOWN


def is_pythons_own(module: str) -> bool:
    return module.partition(".")[0] in {*sys.stdlib_module_names, *_LEFT_PYTHON}


def mentioned(text: str) -> set[str]:
    """Names the known projects that a text has as a word."""
    text = text.lower().replace("_", "-")
    if "not installed" in text:
        # Environment reports have a line for each package that they looked for.
        text = re.sub(r"(?m)^.{0,80} version.{0,40}not installed", "", text)
    names = (name for name in (*_KNOWN, "orbax", "vllm") if name in text)
    return {name for name in names if re.search(rf"(?<![a-z]){name}(?![a-z])", text)}


def with_implied(shown: Iterable[str]) -> set[str]:
    """Adds the packages that belong to these. No library implies a framework by merely declaring it."""
    found = list(shown)
    # The list grows as it is walked.
    for name in found:
        found += [other for other in _PARTS.get(name, ()) if other not in found]
    for name in found:
        found += [other for other in _ever_needed(name) if other not in found]
    return set(found)


@cache
def _ever_needed(name: str) -> set[str]:
    needed = {other for release in companions.table().get(name, {}).values() for other in release.needs}
    return {other for other in needed if other not in STACK and not other.startswith("tensorflow")}
