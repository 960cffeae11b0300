"""`tpuenv run`."""

from typing import Any

from tpuenv import api
from tpuenv._internal.options.run import RunOptions
from tpuenv.cli.common import Arguments, Result, keywords, outcome, pick

OPTIONS = RunOptions
EXAMPLES = (
    "tpuenv run ghcr.io/you/tpuenv:tpu-vm-v4 --detach --mount /mnt/data:/data:ro -- python train.py",
    "tpuenv run tpu-vm-v4 --dry-run -- python train.py",
    "tpuenv run ghcr.io/you/tpuenv:tpu-vm-v4 --slice my-tpu --zone us-central2-b -- python train.py",
    "tpuenv run ghcr.io/you/tpuenv:jax-only --jobset --accelerator v6e-16 --spot -- python train.py",
)


def run(arguments: Arguments) -> Result:
    done = api.run(**keywords(arguments), stdout_to_stderr=arguments.json)
    data: dict[str, Any] = {}
    text = done.script
    if done.manifest:
        data["manifest"] = done.manifest
    else:
        data["command"] = done.command
        if done.prepare:
            data["prepare"] = done.prepare
        if not arguments.dry_run:
            data["name"] = done.name
    if done.status is not None:
        data["status"] = done.status
    if done.follow:
        text = f"Started {done.name}.\nIts output: {done.follow}\nTo stop it: {done.stop}"
    result = outcome(done, data | pick(done, "image", "digest"), text)
    if done.status is not None and arguments.slice is None:
        # The last word is the program's, as it would be without tpuenv.
        result.closing, result.is_error_shown = "", False
    return result
