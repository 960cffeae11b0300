"""Where things are on this machine."""

import os
from pathlib import Path

import platformdirs

_PACKAGE = Path(__file__).resolve().parents[2]
DATA = _PACKAGE / "data"


def bundled() -> Path:
    """Gives the folder with the shipped `images/`, `lockfiles/` and `smoke/`, in a wheel or a checkout."""
    inside = _PACKAGE / "bundled"
    return inside if inside.is_dir() else _PACKAGE.parents[1]


def cache() -> Path:
    return Path(os.environ.get("TPUENV_CACHE") or platformdirs.user_cache_dir("tpuenv")).absolute()


def home() -> Path:
    """Gives the folder for certificates, which must outlive the cache."""
    return Path(os.environ.get("TPUENV_HOME") or platformdirs.user_data_dir("tpuenv")).absolute()
