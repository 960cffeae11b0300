"""Makes a function of the API from a command's options and the code that acts on them."""

import functools
import inspect
import textwrap
from collections.abc import Callable
from dataclasses import replace
from typing import ParamSpec, TypeVar, cast

from tpuenv._internal.options.declaring import Declaration, Options, declarations
from tpuenv.api._call import Call, ResultT, calling

P = ParamSpec("P")
OptionsT = TypeVar("OptionsT", bound=Options)


def takes(
    options_class: Callable[P, OptionsT],
) -> Callable[[Callable[[OptionsT, Call], ResultT]], Callable[P, ResultT]]:
    """Gives the decorated function the arguments of `options_class`, for type checkers and for `help` too.

    The function's body gets them checked and as one value. Its result gets the call's warnings.
    """
    declared = declarations(cast(type[Options], options_class))

    def decorate(body: Callable[[OptionsT, Call], ResultT]) -> Callable[P, ResultT]:
        @functools.wraps(body)
        def function(*arguments: P.args, **keywords: P.kwargs) -> ResultT:
            options = options_class(*arguments, **keywords)
            # Some commands have no use for a project, a cache or a log, and so lack that option.
            given = vars(options)
            with calling(given.get("project"), given.get("cache"), given.get("log")) as call:
                return replace(body(options, call), warnings=call.warnings)

        signature = inspect.signature(body).replace(parameters=[_parameter(one) for one in declared])
        vars(function)["__signature__"] = signature
        function.__annotations__ = {one.name: one.type for one in declared}
        function.__annotations__["return"] = signature.return_annotation
        function.__doc__ = "\n".join([inspect.getdoc(body) or "", "", "Args:", *map(_meaning, declared)])
        return function

    return decorate


def _parameter(declared: Declaration) -> inspect.Parameter:
    return inspect.Parameter(
        declared.name,
        inspect.Parameter.KEYWORD_ONLY if declared.field.kw_only else inspect.Parameter.POSITIONAL_OR_KEYWORD,
        default=inspect.Parameter.empty if declared.is_required else declared.field.default,
        annotation=declared.type,
    )


def _meaning(declared: Declaration) -> str:
    metavar = declared.option.settings.get("metavar")
    name = f"{declared.name} ({metavar})" if metavar else declared.name
    line = f"    {name}: {declared.option.help}"
    return textwrap.fill(line, 100, subsequent_indent=" " * 8, break_on_hyphens=False)
