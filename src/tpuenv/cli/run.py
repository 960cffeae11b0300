"""`tpuenv run`."""

from typing import TYPE_CHECKING, Any

from tpuenv import api
from tpuenv.cli import common, run_options
from tpuenv.cli.common import Arguments, Result

if TYPE_CHECKING:
    from tpuenv.cli.common import Commands


def register(commands: "Commands") -> None:
    parser = common.command(
        commands,
        "run",
        run,
        "run a command in a certified image: here, on a slice, or on GKE",
        "tpuenv run ghcr.io/you/tpuenv:tpu-vm-v4 --detach --mount /mnt/data:/data:ro -- python train.py",
        "tpuenv run tpu-vm-v4 --dry-run -- python train.py",
        "tpuenv run ghcr.io/you/tpuenv:tpu-vm-v4 --slice my-tpu --zone us-central2-b -- python train.py",
        "tpuenv run ghcr.io/you/tpuenv:jax-only --jobset --accelerator v6e-16 --spot -- python train.py",
    )
    run_options.add(parser)


def run(arguments: Arguments) -> Result:
    done = api.run(
        **run_options.of_job(arguments),
        key=arguments.key,
        identity=arguments.identity,
        issuer=arguments.issuer,
        stdout_to_stderr=arguments.json,
        **common.image_options(arguments),
    )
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
    return common.outcome(done, data | {"image": done.image, "digest": done.digest}, text)
