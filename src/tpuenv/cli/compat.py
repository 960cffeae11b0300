"""`tpuenv compat`."""

from tpuenv import api
from tpuenv._internal.options.diagnostics import CompatOptions
from tpuenv._internal.utils import ui
from tpuenv.cli.common import Arguments, Result, table

OPTIONS = CompatOptions
EXAMPLES = (
    "tpuenv compat jax==0.6.2",
    "tpuenv compat torch==2.8.0",
    "tpuenv compat vllm-tpu==0.32.0",
    "tpuenv compat jax.random.KeyArray",
)
MAX_IN_FULL = 3


def _in_full(one: "api.MatchedSet") -> str:
    lines = [("  Python", one.python)]
    lines += [(f"  {ui.display(name)}", bounds) for name, bounds in one.needs.items()]
    if one.conflicts:
        lines.append(("  not with", ", ".join(one.conflicts)))
    if one.shares_libtpu_with:
        lines.append(("  same libtpu", ", ".join(one.shares_libtpu_with)))
    return f"{ui.display(one.package)} {one.version}, of {one.date}\n{table(lines)}\n  {one.install}"


def _in_brief(one: "api.MatchedSet") -> tuple[str, ...]:
    needs = " ".join(name + bounds for name, bounds in one.needs.items())
    return f"{ui.display(one.package)} {one.version}", one.date, one.python, needs


def run(arguments: Arguments) -> Result:
    found = api.compat(" ".join(arguments.query))
    if found.name:
        text = f"{found.name}: {found.history}" if found.ok else ""
        return Result({"package": found.package, "releases": found.releases}, text, found.error)
    if len(found.sets) <= MAX_IN_FULL:
        text = "\n\n".join(map(_in_full, found.sets))
    else:
        text = table([("RELEASE", "DATE", "PYTHON", "NEEDS"), *map(_in_brief, found.sets)])
    return Result({"releases": found.sets}, text, found.error)
