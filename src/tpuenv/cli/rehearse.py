"""`tpuenv rehearse`."""

from collections.abc import Sequence

from tpuenv import api
from tpuenv._internal.options.rehearse import RehearseOptions
from tpuenv._internal.utils import ui
from tpuenv.cli import common
from tpuenv.cli.common import Arguments, Result
from tpuenv.cli.doctor import as_text

OPTIONS = RehearseOptions
EXAMPLES = (
    "tpuenv rehearse mine --accelerator v5e-16 -- python train.py --batch 256",
    "tpuenv rehearse mine --accelerator v5p --smallest -- python train.py",
    "tpuenv rehearse mine --largest 1..512 -- python train.py --batch {}",
    "tpuenv rehearse --prefix ~/env -- python train.py",
)
_BAR_WIDTH = 50
_MARKS = {"arguments": "#", "temporaries": "=", "outputs": "+", "other": ":"}
_COMPILERS = {
    "open": "The open compiler was used, so the temporaries are an estimate. The other arrays are certain.",
    "libtpu": "libtpu's compiler was used, so the temporaries are those of a real chip.",
}
_SHOWN_PROGRAMS = _SHOWN_PLACEHOLDERS = 5


def run(arguments: Arguments) -> Result:
    result = api.rehearse(**common.keywords(arguments))
    return Result(common.fields(result, but=("error", "warnings")), ui.plain(describe(result)), result.error)


def describe(result: "api.RehearseResult") -> str:
    blocks = [
        _headline(result),
        _bar(result),
        _arrays(result),
        _programs(result.programs),
        as_text(result.findings),
        _placeholders(result.placeholders),
        _attempts(result),
        f"{_COMPILERS[result.compiler]}\nNo chip was used, so this says nothing about speed or accuracy.",
    ]
    return "\n" + "\n\n".join(filter(None, blocks))


def _size(count: int) -> str:
    return f"{count / 2**30:.2f} GiB" if count >= 2**30 else f"{count / 2**20:.1f} MiB"


def _headline(result: "api.RehearseResult") -> str:
    line = f"{result.verdict} on a virtual {result.accelerator} ({result.topology})"
    if result.verdict not in ("fits", "out-of-memory", "cannot-tell"):
        return line
    share = result.peak_bytes / result.limit_bytes
    figures = f"{_size(result.peak_bytes)} of {_size(result.limit_bytes)} on the fullest chip ({share:.0%})"
    low, high = _size(result.peak_low_bytes), _size(result.peak_high_bytes)
    return f"{line}: {figures}" if low == high else f"{line}: about {figures}, between {low} and {high}"


def _bar(result: "api.RehearseResult") -> str:
    """Draws the fullest chip's memory. What doesn't fit runs past the closing bracket."""
    if not (result.memory and result.peak_bytes):
        return ""
    parts = {name: getattr(result.memory, name) for name in _MARKS}
    scale = _BAR_WIDTH / max(result.peak_bytes, result.limit_bytes)
    filled, total = "", 0
    for name, count in parts.items():
        total += count
        filled = filled.ljust(round(total * scale), _MARKS[name])
    end = round(result.limit_bytes * scale)
    legend = [f"{_MARKS[name]} {name} {_size(count)}" for name, count in parts.items() if count]
    where = f" ({result.peak_line})" if result.peak_line else ""
    lines = [
        f"[{filled[:end].ljust(end, '.')}]{filled[end:]}",
        "   ".join(legend),
        f"The peak comes with {result.peak_during}{where}.",
    ]
    return "\n".join(lines)


def _arrays(result: "api.RehearseResult") -> str:
    rows = [("LARGEST ARRAYS", "MEMORY", "PADDING", "MADE AT", "")]
    for one in result.arrays:
        if one.bytes * 1000 >= result.limit_bytes:
            count = f"{one.count} x " if one.count > 1 else ""
            padding = _size(one.padding_bytes) if one.padding_bytes >= 2**20 else ""
            rows.append(
                (
                    count + one.shape,
                    _size(one.bytes),
                    padding,
                    one.line,
                    "temporary" if one.is_temporary else one.name,
                )
            )
    if len(rows) == 1:
        return ""
    lost = (
        f"\nPadding takes {_size(result.padding_bytes)} of the peak." if result.padding_bytes >= 2**20 else ""
    )
    return common.table(rows) + lost


def _programs(programs: "Sequence[api.Program]") -> str:
    if not programs:
        return ""
    rows = [("PROGRAM", "AT", "MEMORY", "DEVICES", "RUNS", "COMPILES", "COLLECTIVES")]
    for one in programs[:_SHOWN_PROGRAMS]:
        compiles = f"{one.compiles} in {one.compile_seconds:.1f} s"
        if one.cached == one.compiles:
            compiles += ", cached"
        collectives = ", ".join(f"{count} {name}" for name, count in one.collectives.items())
        rows.append(
            (
                one.name,
                one.line,
                _size(one.peak_bytes),
                str(one.devices),
                str(one.runs),
                compiles,
                collectives,
            )
        )
    rest = len(programs) - _SHOWN_PROGRAMS
    return common.table(rows) + (f"\nand {ui.count(rest, 'lighter program')}" if rest > 0 else "")


def _placeholders(placeholders: "Sequence[api.Placeholder]") -> str:
    shapes_by_line: dict[str, list[str]] = {}
    for one in placeholders:
        shapes_by_line.setdefault(one.line or "an unknown line", []).append(one.shape)
    if not shapes_by_line:
        return ""
    lines = ["These values weren't computed, so the program read placeholders:"]
    for line, shapes in list(shapes_by_line.items())[:_SHOWN_PLACEHOLDERS]:
        more = f" and {len(shapes) - 3} more" if len(shapes) > 3 else ""
        lines.append(f"  {line}: {', '.join(shapes[:3])}{more}")
    if (rest := len(shapes_by_line) - _SHOWN_PLACEHOLDERS) > 0:
        lines.append(f"  and at {ui.count(rest, 'more line')}")
    return "\n".join(lines)


def _attempts(result: "api.RehearseResult") -> str:
    if not result.tried:
        return ""
    rows = [(str(one.number or one.accelerator), one.verdict, _size(one.peak_bytes)) for one in result.tried]
    if result.verdict != "fits":
        ending = "Nothing was found that fits."
    elif result.largest:
        ending = f"{result.largest} is the largest number that fits."
    else:
        ending = f"{result.accelerator} is the smallest slice that fits."
    return f"{common.table([('TRIED', 'VERDICT', 'PEAK'), *rows])}\n{ending}"
