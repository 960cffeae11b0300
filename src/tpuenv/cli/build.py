"""`tpuenv build`."""

from tpuenv import api
from tpuenv._internal.options.images import BuildOptions
from tpuenv._internal.utils import ui
from tpuenv.cli.common import Arguments, Result, keywords, layer_data, outcome, pick

OPTIONS = BuildOptions
EXAMPLES = (
    "tpuenv build colab",
    "tpuenv build tpu-vm-v4 --output out/image",
    "tpuenv build tpu-vm-v4 --expect certificate.json",
)


def run(arguments: Arguments) -> Result:
    # A script may pass an unset variable to --expect.
    arguments.expect = arguments.expect or None
    built = api.build(**keywords(arguments))
    data = pick(built, "name", "digest", "size", "lock", "no_tpu", "tag")
    data["layers"] = [layer_data(layer) for layer in built.layers]
    lines = [f"{built.name}: {ui.size(built.size)} in {len(built.layers)} layers", built.digest]
    if built.expected:
        data |= pick(built, "expected", "differences")
        if built.ok:
            lines.append("The rebuild is the certified image, bit for bit.")
    if built.output:
        lines.append(f"OCI layout: {built.output}")
    if built.reference:
        data |= pick(built, "reference", "uploaded_bytes")
        lines.append(f"Pushed as {built.reference}, with {ui.size(built.uploaded_bytes)} uploaded")
    if built.tag:
        lines.append(f"In Docker as {built.tag}")
    return outcome(built, data, "\n".join(lines))
