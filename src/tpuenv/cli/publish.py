"""`tpuenv publish`."""

from tpuenv import api
from tpuenv._internal.options.images import PublishOptions
from tpuenv._internal.utils import ui
from tpuenv.cli.common import Arguments, Result, keywords, pick

OPTIONS = PublishOptions
EXAMPLES = (
    "tpuenv publish tpu-vm-v4 ghcr.io/you/tpuenv",
    "tpuenv publish colab us-docker.pkg.dev/project/images/tpuenv --key cosign.key",
)


def run(arguments: Arguments) -> Result:
    done = api.publish(**keywords(arguments))
    data = pick(done, "reference", "dated_reference", "digest", "level", "uploaded_bytes", "signed")
    state = "signed" if done.signed else "unsigned"
    lines = [
        f"{done.reference}: {done.level}, {state}, {ui.size(done.uploaded_bytes)} uploaded",
        f"{done.dated_reference} will always be this image",
        done.digest,
    ]
    return Result(data, "\n".join(lines))
