"""What each option of pip and uv means for a target. One that isn't named here changes no package."""

import re
from collections.abc import Iterator

from tpuenv._internal.requirements.options import ARGUMENT, Options
from tpuenv.errors import InputError

FOLLOWED = {
    ARGUMENT: ARGUMENT,
    "--editable": "--editable",
    "--requirement": "--requirement",
    "--requirements": "--requirement",
    "--constraint": "--constraint",
    "--constraints": "--constraint",
    "--index-url": "--index-url",
    "--default-index": "--index-url",
    "--extra-index-url": "--extra-index-url",
    "--index": "--extra-index-url",
    "--find-links": "--find-links",
    "--no-index": "--no-index",
    "--pre": "--pre",
}
"""These options are carried over, each under the name that a requirements file has for it."""
NOT_CARRIED = {
    "--no-deps": "`without` keeps a package out",
    "--resolution": "the newest versions that fit are taken",
    "--exclude-newer": "--as-of sets a date",
    "--exclude-newer-package": "--as-of sets a date",
    "--uploaded-prior-to": "--as-of sets a date",
    "--all-releases": "a bound like >=1.0rc1 allows a package's pre-releases",
    "--only-final": "a bound keeps a package's pre-releases out",
    "--prerelease-package": "a bound like >=1.0rc1 allows a package's pre-releases",
    "--torch-backend": "torch comes without CUDA where that can be",
    "--ignore-requires-python": "each package must suit the target's Python",
    "--config-settings": "sources are built with their own settings",
    "--config-setting": "sources are built with their own settings",
    "--config-settings-package": "sources are built with their own settings",
    "--global-option": "sources are built with their own settings",
    "--install-option": "sources are built with their own settings",
    "--build-constraint": "the tools that build a source are chosen with it",
    "--build-constraints": "the tools that build a source are chosen with it",
}
REFUSED = {
    "--overrides": "put that file's lines under `overrides` in the target",
    "--excludes": "name those packages with --without",
    "--only-deps": "name those dependencies themselves",
    "--requirements-from-script": "copy the script's dependencies into a requirements file",
    "--script": "copy the script's dependencies into a requirements file",
    "--config-file": "write its indexes into the command",
    "--no-sources": "give a file of the versions that you want with -r",
    "--no-sources-package": "give a file of the versions that you want with -r",
    "--no-install-package": "name that package with --without",
    "--only-install-package": "name that package in a requirements file",
    "--platform": "a target is always for Linux on x86-64",
    "--python-platform": "a target is always for Linux on x86-64",
}


def followed(given: Options) -> Iterator[tuple[str, str]]:
    """Gives the packages and the options that matter, as a requirements file names them."""
    for name, value in given.given:
        if name in REFUSED:
            raise InputError(f"{name} can't be carried over: leave it out, and {REFUSED[name]}.")
        # pip refuses such a command, and the version alone would pass for a package's name.
        if name == ARGUMENT and re.match(r"[=<>!~;]|\d[\d.]*$|\S*[=<>~,]$", value):
            raise InputError("A space parts a package from its version: put the whole requirement in quotes.")
    for name, value in given.given:
        if name == "--prerelease" and value == "allow":
            yield "--pre", ""
        elif name == "--index":
            # uv lets an index have a name, as in `corp=https://...`.
            yield FOLLOWED[name], re.sub(r"^[\w.-]+=", "", value)
        elif name in FOLLOWED:
            yield FOLLOWED[name], value


def not_carried(given: Options) -> list[str]:
    names = (name for name, value in given.given if (name, value) != ("--resolution", "highest"))
    return [f"{name}; {NOT_CARRIED[name]}" for name in dict.fromkeys(names) if name in NOT_CARRIED]
