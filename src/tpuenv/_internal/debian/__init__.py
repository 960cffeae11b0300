"""Debian packages as image entries, with no dpkg and no install script run."""

from tpuenv._internal.debian.configure import state
from tpuenv._internal.debian.layout import keep_modes, skeleton
from tpuenv._internal.debian.scripts import skipped_scripts
from tpuenv._internal.debian.unpack import payload

__all__ = ["keep_modes", "payload", "skeleton", "skipped_scripts", "state"]
