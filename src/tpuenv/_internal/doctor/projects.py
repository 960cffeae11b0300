"""Which project on the index has a module. A guess could name a stranger's package, so only these count."""

import sys

from tpuenv._internal.compat import companions
from tpuenv._internal.compat.releases import STACK

RENAMED = {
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
    *RENAMED.values(),
    *("einops", "fsspec", "gcsfs", "grain", "matplotlib", "ml-collections", "psutil", "requests"),
    *("sentencepiece", "setuptools", "tensorboard", "tensorflow-datasets", "tpu-info", "tqdm", "wandb"),
}
_LEFT_PYTHON = {"distutils", "imp", "asyncore", "asynchat", "audioop", "cgi", "imghdr", "pipes", "lib2to3"}


def is_known(project: str) -> bool:
    return project in _KNOWN


def is_pythons_own(module: str) -> bool:
    return module.partition(".")[0] in {*sys.stdlib_module_names, *_LEFT_PYTHON}
