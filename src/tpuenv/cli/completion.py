"""`tpuenv completion`, and answering the shell's questions."""

import argparse
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from tpuenv import api
from tpuenv._internal.options.declaring import Option, Options
from tpuenv.cli.common import Arguments, Parser, Result


@dataclass(frozen=True)
class CompletionOptions(Options):
    shell: Annotated[Literal["bash", "zsh", "fish"], Option("the shell that will read the script")]


OPTIONS = CompletionOptions
EXAMPLES = ('eval "$(tpuenv completion bash)"', "tpuenv completion fish | source")
_TARGETS = ("target", "targets", "parent")
_TARGETS_OR_FILES = ("a", "b", "good", "bad")


def run(arguments: Arguments) -> Result:
    from argcomplete.shell_integration import shellcode

    script = shellcode(["tpuenv"], shell=arguments.shell)
    return Result({"script": script}, script)


def answer(root: Parser) -> None:
    """Gives the shell its completions, and ends the process."""
    import argcomplete

    def complete(prefix: str, action: argparse.Action, **_: Any) -> list[str]:
        if action.dest == "accelerator":
            return api.accelerator_names()
        if action.dest in _TARGETS:
            return api.target_names()
        paths = list(argcomplete.FilesCompleter()(prefix))
        if action.dest in _TARGETS_OR_FILES:
            return [*api.target_names(), *paths]
        return paths

    argcomplete.autocomplete(root, default_completer=complete, always_complete_options=False)  # type: ignore[arg-type]
