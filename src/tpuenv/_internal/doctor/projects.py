"""Maps modules to projects on the index. Only known ones are suggested, as a guess may be a stranger's."""

import sys

from tpuenv._internal.compat import companions
from tpuenv._internal.compat.releases import STACK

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
}
_LEFT_PYTHON = {"distutils", "imp", "asyncore", "asynchat", "audioop", "cgi", "imghdr", "pipes", "lib2to3"}


def distribution(module: str) -> str:
    top = module.partition(".")[0]
    return _RENAMED.get(top, top.lower().replace("_", "-"))


def is_known(project: str) -> bool:
    return project in _KNOWN


def is_pythons_own(module: str) -> bool:
    return module.partition(".")[0] in {*sys.stdlib_module_names, *_LEFT_PYTHON}
