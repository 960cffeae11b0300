"""The fixes that install packages: a framework's matched set, or libraries beside it."""

import datetime
from collections.abc import Iterator, Sequence

from msgspec.structs import replace
from packaging.version import Version

from tpuenv._internal.compat import companions, matched, rules
from tpuenv._internal.compat.families import JAX
from tpuenv._internal.compat.releases import LIBTPUS, STACK
from tpuenv._internal.doctor import known, projects, stacks
from tpuenv._internal.doctor.context import Context
from tpuenv._internal.doctor.fix import CPU_TORCH, Fix, of_set
from tpuenv._internal.utils.ui import display

_BUILT_WITH_TORCH = ("torchvision", "torchaudio")
_LATER = datetime.timedelta(days=45)
"""After this long, a broken release has been followed by a mended one."""


def release(context: Context, package: str, version: Version, runtime: bool = False) -> Fix:
    """Installs one release of jax or torch_xla with its matched set.

    A machine that shows neither a libtpu nor a TPU gets no libtpu, unless `runtime` asks for it.
    """
    shows_tpu = context.generation or {"has:libtpu", "chips", "notebook", "no-libtpu"} & context.facts
    runtime = runtime or bool(shows_tpu) or not context.is_complete
    if known.is_too_new(package, version):
        partner = f"jaxlib=={version}" if package == "jax" else f"torch=={version.major}.{version.minor}.*"
        return Fix(installs=(f"{display(package)}{'[tpu]' if runtime else ''}=={version}", partner))
    if package == "jax":
        return of_set(matched.jax_arguments(version, runtime))
    torch = context.report.versions.get("torch")
    also = [name for name in _BUILT_WITH_TORCH if name in context.shown]
    return _without_cuda(context, of_set(matched.torch_arguments(version, also, runtime, torch)))


def _without_cuda(context: Context, fix: Fix) -> Fix:
    """The index's own torch would bring gigabytes of CUDA to a machine that has done without."""
    torch = context.report.versions.get("torch")
    return replace(fix, options=(*fix.options, CPU_TORCH)) if torch and torch.local == "cpu" else fix


def newest(context: Context, package: str) -> Fix:
    found = known.meeting(package, python=context.python) or known.meeting(package)
    return release(context, package, found[-1], runtime=True)


def own_set(context: Context, package: str, runtime: bool = False) -> Fix:
    """Installs the matched set of the reported release, or of the nearest one for this Python."""
    installed = context.installed
    version = (installed.get("jax") or installed.get("jaxlib")) if package == "jax" else _torch_xla(context)
    if version is None:
        return newest(context, package)
    if package != "jax" and version == installed.get(package) and version < matched.available(package)[0]:
        # A torch_xla this old came from a bucket and not from the index, so it stays and torch moves.
        return torch_set(context, Version(f"{version.major}.{version.minor}"), exact=False)
    if not known.is_too_new(package, version):
        version = matched.nearest(package, version, context.python)
    return release(context, package, version, runtime)


def _torch_xla(context: Context) -> Version | None:
    """Chooses a torch_xla: the installed one, unless libtpu or the packages' dates match torch's."""
    torch, own, libtpu = map(context.installed.get, ("torch", "torch-xla", "libtpu"))
    if torch is None or (own and own.release[:2] == torch.release[:2]):
        return own
    partner = matched.nearest("torch-xla", Version(f"{torch.major}.{torch.minor}"), context.python)
    if own is None:
        return partner
    if libtpu:
        runtime = rules.runtime("torch-xla", partner)
        sides_with_torch = runtime is not None and libtpu in runtime.specifier
    else:
        days_off = context.solver().days_off
        sides_with_torch = context.is_complete and abs(days_off("torch")) < abs(days_off("torch-xla"))
    return partner if sides_with_torch and partner.release[:2] == torch.release[:2] else own


def torch_set(context: Context, torch: Version, exact: bool = True) -> Fix:
    """Installs a torch, and the torchvision and torchaudio of it where the report has those."""
    wanted = [f"torch=={torch}" if exact else f"torch=={torch}.*"]
    for rule in rules.of_release("torch", torch):
        if rule.other in _BUILT_WITH_TORCH and rule.other in context.shown:
            partners = matched.built_with(rule.other, torch) if exact else []
            wanted.append(f"{rule.other}=={partners[-1]}" if partners else rule.wanted)
    return _without_cuda(context, Fix(installs=tuple(wanted)))


def matched_sets(context: Context, package: str) -> Iterator[Fix]:
    """Gives the ways to make a framework's parts match, whether or not the report has their versions."""
    installed = context.installed
    if whole := stacks.install(installed):
        yield whole
    elif "torch-tpu" in context.facts and not context.has("torch-xla"):
        return
    elif package != "jax" and package not in context.shown:
        yield from [torch_set(context, installed["torch"])] if "torch" in installed else []
    elif installed.keys() & ({"jax"} if package == "jax" else {"torch", "torch-xla"}):
        yield own_set(context, package)
    else:
        # An installer keeps the release that is there, and adds what its extra pins.
        yield Fix(installs=(f"{display(package)}[tpu]",), options=("-f", matched.libtpu_page(package)))


def later_set(context: Context, package: str) -> Iterator[Fix]:
    """Moves a framework on, for when its own set is installed and fails."""
    if stacks.install(context.installed):
        return
    own = context.installed.get(package)
    if own is None:
        yield newest(context, package)
    elif time := companions.time_of(package, own):
        rows = known.table(package)
        later = [version for version in known.meeting(package, python=context.python) if version > own]
        settled = [version for version in later if (rows[version].date or time[0]) > time[0] + _LATER]
        yield from (release(context, package, version, runtime=True) for version in settled or later[-1:])


def with_one_libtpu(fix: Fix) -> Fix:
    """Removes both libtpus first. They own the same folder, so removing one empties the other."""
    return replace(fix, removes=(*fix.removes, *LIBTPUS))


def beside(context: Context, *wanted: str, upgrade: bool = False) -> Fix:
    """Installs these, and leaves the frameworks where they are."""
    return Fix(installs=wanted, holds=context.holding, upgrade=upgrade)


def upgrades(context: Context, packages: Sequence[str]) -> Iterator[Fix]:
    """Gives fixes for packages that don't go together, of which the first is likeliest at fault."""
    pair = packages[:2]
    if set(pair) & set(stacks.VLLM):
        if "vllm-checkout" in context.facts:
            yield Fix(advice="Update tpu-inference, and check out the vLLM commit that it is tested with.")
        yield stacks.vllm(context.installed)
        return
    sure = [name for name in pair if projects.is_known(name) or name in context.installed]
    movable = [name for name in sure if name not in STACK]
    # It drops no names, so it is always the one that is too old.
    movable = ["typing-extensions"] if "typing-extensions" in movable else movable
    on_jax = [name for name in movable if name in companions.ON_JAX and not JAX.isdisjoint(pair)]
    if on_jax and not context.installed.keys() & JAX:
        # Either may be the older, and the newest releases of the two go together.
        yield Fix(installs=(*movable, "jax[tpu]"), upgrade=True)
    if movable:
        yield beside(context, *movable, upgrade=True)
    if on_jax:
        yield from _earlier_jax(context, on_jax[0])
    elif not movable and (len(sure) > 1 or context.installed.keys() & set(sure)):
        # With no version of a lone framework, its set would be whatever is installed already.
        yield from matched_sets(context, context.framework)


def _earlier_jax(context: Context, library: str) -> Iterator[Fix]:
    """Moves jax back, for when it has broken even the newest release of a library."""
    jax, own = context.installed.get("jax"), context.installed.get(library)
    if jax and own:
        allowed = companions.needs(library, own).get("jax")
        for version in reversed(known.meeting("jax", allowed, context.python)):
            if version < jax and not any(x.broken({library: own}) for x in companions.bounds("jax", version)):
                yield release(context, "jax", version)
                return
