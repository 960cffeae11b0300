"""The options of `rehearse`."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal

from tpuenv._internal.options.declaring import AnyPath, Command, Option, Seconds, Texts
from tpuenv._internal.options.shared import (
    Engine,
    Env,
    FindLinks,
    InProject,
    Offline,
    WithCache,
    resolved_path,
)

Compiler = Literal["open", "libtpu"]
DEFAULT_TIMEOUT = 1800
DEFAULT_PATIENCE = 5


@dataclass(frozen=True)
class RehearseOptions(InProject, WithCache):
    target: Annotated[str | None, Option("a name from `tpuenv list`; it is built if needed")] = None
    command: Annotated[Command, Option("the program and its arguments; its output goes to `log`")] = ()
    _: KW_ONLY
    prefix: Annotated[
        AnyPath | None, Option("rehearse in what `install` put there", type=resolved_path, metavar="DIR")
    ] = None
    accelerator: Annotated[
        str | None, Option("like v5e-16 or v5p:4x4x8; default: the target's", metavar="TYPE")
    ] = None
    compiler: Annotated[
        Compiler | None,
        Option("open estimates, and libtpu is exact; default: libtpu if the environment has it"),
    ] = None
    smallest: Annotated[
        bool, Option("find the smallest slice of that generation that fits", exclusive=True)
    ] = False
    largest: Annotated[
        str | None,
        Option(
            "find the largest number that fits in place of {} in the command",
            exclusive=True,
            metavar="LOW..HIGH",
        ),
    ] = None
    timeout: Annotated[int | None, Seconds("for one rehearsal")] = DEFAULT_TIMEOUT
    patience: Annotated[int | None, Seconds("end a command that repeats itself this long")] = DEFAULT_PATIENCE
    engine: Engine = None
    mounts: Annotated[
        Texts,
        Option(
            "mount a folder, whose changes are thrown away", "--mount", "-v", metavar="SOURCE[:TARGET][:ro]"
        ),
    ] = ()
    env: Env = ()
    unconfined: Annotated[bool, Option("where writes can't be thrown away, let them stay")] = False
    offline: Offline = False
    find_links: FindLinks = ()
