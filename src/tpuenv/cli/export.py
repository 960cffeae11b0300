"""`tpuenv export`."""

import os

from tpuenv import api
from tpuenv._internal.options.images import ExportOptions
from tpuenv._internal.utils import ui
from tpuenv.cli.common import Arguments, Result, keywords, outcome

OPTIONS = ExportOptions
EXAMPLES = (
    "tpuenv export colab --output pylock.toml",
    "tpuenv export kaggle-latest --format bundle --output /kaggle/working/bundle",
)


def run(arguments: Arguments) -> Result:
    done = api.export(**keywords(arguments))
    text = f"Wrote {done.path}"
    if arguments.format == "bundle":
        text += f" ({ui.size(done.size)}). To install it: python {done.path}/install.py --prefix DIR"
    return outcome(done, {"name": done.name, "path": os.path.abspath(done.path)}, text)
