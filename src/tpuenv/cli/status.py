"""`tpuenv status`."""

from tpuenv import api
from tpuenv._internal.options.diagnostics import StatusOptions
from tpuenv.cli.common import Arguments, Result, keywords, pick, table

OPTIONS = StatusOptions
EXAMPLES = (
    "tpuenv status --output out/status",
    "tpuenv status out/certificates --output site --repository ghcr.io/you/tpuenv",
)


def run(arguments: Arguments) -> Result:
    found = api.status(**keywords(arguments))
    listed = [
        pick(one, "name", "image", "state", "level", "digest", "lock", "changed", "why")
        | {"stale": bool(one.stale)}
        for one in found.targets
    ]
    rows = [(one.image, one.state, one.lock, one.why) for one in found.targets]
    text = table([("IMAGE", "STATE", "LOCK", ""), *rows])
    if found.output:
        text += f"\n\nPage: {found.output / 'index.html'}"
    return Result({"targets": listed, "output": found.output}, text)
