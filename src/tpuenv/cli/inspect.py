"""`tpuenv inspect`."""

import textwrap
from collections import Counter

from tpuenv import api
from tpuenv._internal.options.images import TargetOptions
from tpuenv._internal.utils import ui
from tpuenv.cli.common import Arguments, Result, keywords, layer_data, outcome, pick, table

OPTIONS = TargetOptions
EXAMPLES = ("tpuenv inspect tpu-vm-v4",)


def run(arguments: Arguments) -> Result:
    image = api.inspect(**keywords(arguments))
    rows = [("LAYER", "SIZE", "SHARE", "UNPACKED", "HOLDS")]
    listed = []
    shared: Counter[str] = Counter()
    for use in image.layers:
        layer = use.layer
        holds = textwrap.shorten(", ".join(layer.packages), 60, placeholder=" ...", break_on_hyphens=False)
        share = f"{layer.size / image.size:.1%}"
        rows.append((layer.name, ui.size(layer.size), share, ui.size(layer.unpacked_size), holds))
        listed.append(
            layer_data(layer) | {"unpacked_size": layer.unpacked_size, "shared_with": use.shared_with}
        )
        for name in use.shared_with:
            shared[name] += layer.size
    total = f"{ui.size(image.size)} in {len(image.layers)} layers, {ui.size(image.unpacked_size)} unpacked"
    lines = [table(rows), "", f"{image.name}: {total}"]
    lines += [f"  shares {ui.size(size)} with {name}" for name, size in sorted(shared.items())]
    data = pick(image, "name", "digest", "size", "unpacked_size")
    return outcome(image, data | {"layers": listed}, "\n".join(lines))
