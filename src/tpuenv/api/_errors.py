"""The errors, in a module of this package, since lazy-loader can load names from nowhere else."""

from tpuenv.errors import *  # noqa: F403
