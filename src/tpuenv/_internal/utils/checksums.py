"""A checksum inside a file, by which any machine can tell whether the file was edited after we wrote it."""

import hashlib
import re

BLANK = "tpuenv-checksum:" + "0" * 16
"""A file's maker puts this in a comment or a field near its top, and `filled` completes it."""
_CHECKSUM = re.compile(rb"tpuenv-checksum:[0-9a-f]{16}")


def filled(data: bytes) -> bytes:
    """Fills in the checksum. It ignores line ends and trailing spaces, which git and its hooks change."""
    blank = _CHECKSUM.sub(BLANK.encode(), data, count=1)
    lines = b"\n".join(line.rstrip() for line in blank.strip().splitlines())
    checksum = hashlib.sha256(lines).hexdigest()[:16]
    return _CHECKSUM.sub(f"tpuenv-checksum:{checksum}".encode(), data, count=1)


def is_edited(data: bytes) -> bool:
    """A file with no checksum, as earlier releases wrote, shows no edit."""
    return filled(data) != data


def is_in(data: bytes) -> bool:
    return bool(_CHECKSUM.search(data))
