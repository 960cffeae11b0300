"""Debian's `InRelease`: the signed file with the hashes of the package indexes."""

import datetime
import os
from contextlib import suppress
from email.utils import parsedate_to_datetime

import pysequoia
from debian.deb822 import Release

from tpuenv._internal.utils import places, ui
from tpuenv.errors import InputError, UnreachableError

KEYRING = places.DATA / "debian-archive-keyring.gpg"
"""A copy of that file in Debian's package debian-archive-keyring 2023.3+deb12u2."""
_VARIABLE = "TPUENV_DEBIAN_KEYRING"


def read(data: bytes, suite: str, url: str) -> Release:
    """Gives the signed part of the file, if a trusted key has signed it for this suite."""
    keys = _trusted_keys()
    try:
        text = pysequoia.verify(bytes=data, store=lambda _: keys).bytes or b""
    except (RuntimeError, OSError):
        raise UnreachableError(
            f"{url} has no valid signature by Debian.",
            f"Check the mirror and this machine's clock. If the mirror signs with a key of its own, name "
            f"that key's file in {_VARIABLE}.",
        ) from None
    release = Release(text.decode(errors="replace"))
    # The same keys sign other suites, whose packages would not fit together with ours.
    if (codename := release.get("Codename", "")) != suite:
        raise UnreachableError(f"{url} is that of {codename!r}, and not of {suite}.", "Check the mirror.")
    with suppress(ValueError):
        until = parsedate_to_datetime(release.get("Valid-Until", "")).date()
        if until < datetime.datetime.now(datetime.timezone.utc).date():
            ui.warn(f"{url} expired on {until}, so this mirror lacks the security updates since then.")
    return release


def _trusted_keys() -> list[pysequoia.Cert]:
    keys = pysequoia.Cert.split_file(str(KEYRING))
    if path := os.environ.get(_VARIABLE):
        try:
            keys += pysequoia.Cert.split_file(path)
        except (RuntimeError, OSError, ValueError):
            raise InputError(
                f"{path}, which {_VARIABLE} names, can't be read as OpenPGP keys.",
                "Export the public key with `gpg --export`, or unset the variable.",
            ) from None
    return keys
