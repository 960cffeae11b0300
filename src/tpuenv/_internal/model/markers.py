"""What a requirement's marker sees in an image, and which wheels suit it."""

from collections.abc import Iterable

from packaging import tags
from packaging.requirements import Requirement

GLIBC_MINOR = 36
"""The minor version of glibc in Debian 12, which is the image's OS."""
_LEGACY = {17: "manylinux2014_x86_64", 12: "manylinux2010_x86_64", 5: "manylinux1_x86_64"}


def environment(python: str) -> dict[str, str]:
    """`python` is the interpreter's full version."""
    return {
        "implementation_name": "cpython",
        "implementation_version": python,
        "os_name": "posix",
        "platform_machine": "x86_64",
        "platform_python_implementation": "CPython",
        "platform_release": "",
        "platform_system": "Linux",
        "platform_version": "",
        "python_full_version": python,
        "python_version": ".".join(python.split(".")[:2]),
        "sys_platform": "linux",
    }


def wheel_tags(python: str) -> list[tags.Tag]:
    """Lists the tags that an image with this minor release accepts, best first."""
    platforms = []
    for minor in range(GLIBC_MINOR, 4, -1):
        platforms.append(f"manylinux_2_{minor}_x86_64")
        if minor in _LEGACY:
            platforms.append(_LEGACY[minor])
    platforms.append("linux_x86_64")
    version, abi = tuple(map(int, python.split("."))), "cp" + python.replace(".", "")
    order = [*tags.cpython_tags(version, [abi], platforms), *tags.compatible_tags(version, abi, platforms)]
    return list(dict.fromkeys(order))


def applying(requirements: Iterable[Requirement], python: str) -> list[Requirement]:
    """Keeps the requirements whose markers hold in an image with this full version of Python."""
    values = environment(python) | {"extra": ""}
    return [one for one in requirements if one.marker is None or one.marker.evaluate(values)]
