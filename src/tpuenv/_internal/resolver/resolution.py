"""What a resolver answers."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from packaging.utils import canonicalize_name
from packaging.version import Version

# A pin is `name==1.0`, or `name @ file:///folder/name-1.0-tags.whl`, and may end in `# via users`.
_PIN = re.compile(r"^([\w.-]+)(?:==| @ file:\S*/[^/\s-]+-)([^\s;\\-]+)(?:.*# via (.*))?", re.MULTILINE)


@dataclass(frozen=True)
class Resolution:
    versions: dict[str, Version]
    via: dict[str, tuple[str, ...]]
    """The packages that need each one."""


Resolver = Callable[[Sequence[str], Sequence[str], Mapping[str, Version]], Resolution]
"""Takes requirements, constraints, and the versions to prefer."""


def parse(text: str) -> Resolution:
    """Reads a file of pins, as both resolvers write it."""
    versions: dict[str, Version] = {}
    users: dict[str, set[str]] = {}
    for spelled, version, via in _PIN.findall(text):
        name = canonicalize_name(spelled)
        versions[name] = Version(unquote(version))
        users[name] = {canonicalize_name(user.strip()) for user in via.split(",")}
    # `via` also names the input files, which are no packages.
    return Resolution(versions, {name: tuple(sorted(users[name] & versions.keys())) for name in versions})
