"""Whether a file holds a key, by its name or by its content."""

import posixpath
import re
from collections.abc import Iterable
from pathlib import Path

import msgspec

from tpuenv._internal.archive import nested
from tpuenv._internal.context import key_text
from tpuenv._internal.utils import ui

_BY_NAME = re.compile(
    r"(.*\.)?env|\.env\..*|\.envrc|[._]netrc|\.pypirc|\.pgpass|\.git-credentials|\.?htpasswd"
    r"|id_(rsa|dsa|ecdsa|ed25519)(_[\w-]+)?|.*\.(p12|pfx|jks|keystore|ppk|key|keytab)|.*(key|private).*\.pem"
    r"|(.*[._-])?(service[._-]account|client[._-]secrets?|credentials)([._-].*)?\.json"
    r"|(kaggle|token|sa[._-]key)\.json|credentials|secrets?\.(json|toml|ya?ml)|(hf[._-]|\.)?token"
)
_HARMLESS_NAME = re.compile(r"(^|[._-])(example|sample|template|dist|schema|truststore|cacerts)([._-]|$)")
_OF_A_COPY = re.compile(r"(\.(gz|bz2|xz|lzma|zst|bak|old|orig)|~){1,4}$")
_PUBLIC = re.compile(rb"-----BEGIN ((\w+ )?PUBLIC KEY|CERTIFICATE)|^(ssh-(rsa|ed25519)|ecdsa-sha2-\w+) AAAA")
_NAMED = "is named as a file of secrets"


class Verdict(msgspec.Struct, frozen=True):
    """What a file's content says, whatever the file is called."""

    fault: str = ""
    members: dict[str, str] = {}
    """Each of an archive's members that is taken for a secret, with the reason."""
    is_blank: bool = False
    is_public: bool = False
    """Whether it holds a certificate or a public key."""


def _is_named_as_key(name: str) -> bool:
    name = _OF_A_COPY.sub("", name)
    return bool(_BY_NAME.fullmatch(name)) and not _HARMLESS_NAME.search(name)


def fault(verdict: Verdict, names: Iterable[str]) -> str:
    """Says why the file itself is taken for a secret, if it is. `names` are all that it goes by."""
    if verdict.fault or verdict.is_blank:
        return verdict.fault
    suspect = [name for name in map(str.lower, names) if _is_named_as_key(name)]
    is_public = verdict.is_public and all(".pem" in name or ".key" in name for name in suspect)
    return _NAMED if suspect and not is_public else ""


def within(member: str, reason: str) -> str:
    return f"has {ui.brief(member)} in it, which {reason}"


def _of_part(part: nested.Part) -> Verdict:
    if part.obstacle:
        return Verdict(f"{part.obstacle}, and so can't be searched")
    kind, start = key_text.search(part.content)
    is_public = bool(_PUBLIC.search(start[:8192]))
    return Verdict(kind and f"holds {kind}", is_blank=not start.strip(), is_public=is_public)


def examine(path: Path) -> Verdict:
    members: dict[str, str] = {}
    try:
        for part in nested.parts(path):
            verdict = _of_part(part)
            if not part.trail:
                return verdict
            # A tar archive's names may be bytes that JSON can't hold.
            outer, *inner = (name.encode(errors="backslashreplace").decode() for name in part.trail)
            if reason := fault(verdict, [posixpath.basename(part.trail[-1])]):
                for name in reversed(inner):
                    reason = within(name, reason)
                members.setdefault(outer, reason)
    except nested.TooLarge:
        return Verdict("unpacks to more than can be searched")
    return Verdict(members=members)
