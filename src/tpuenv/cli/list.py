"""`tpuenv list`."""

import sys
from typing import Any

from tpuenv import api
from tpuenv._internal.options.shared import InProject
from tpuenv.cli.common import MAIN_PACKAGES, Arguments, Result, pick, table

OPTIONS = InProject
EXAMPLES = ("tpuenv list",)


def run(_: Arguments) -> Result:
    targets = api.list_targets(log=sys.stderr).targets
    header = ("TARGET", "TPU", "PYTHON", "JAX", "FLAX", "TORCH", "TORCH_XLA", "LOCK", "LEVEL")
    text = table([header, *map(_row, targets)])
    if changes := [f"{one.name}: {one.why}" for one in targets if one.why and one.is_own]:
        text += "\n\n" + "\n".join(changes)
    return Result({"targets": [_data(one) for one in targets]}, text)


def _data(target: "api.TargetInfo") -> dict[str, Any]:
    if target.problem:
        return {"name": target.name, "error": target.problem}
    data = pick(target, "name", "description", "accelerator", "python", "lock", "level", "no_tpu")
    data |= pick(target, "changed", "why")
    data["versions"] = {name: target.versions[name] for name in MAIN_PACKAGES if name in target.versions}
    return data


def _row(target: "api.TargetInfo") -> list[str]:
    versions = [target.versions.get(package, "") for package in MAIN_PACKAGES]
    lock = "unreadable" if target.problem else target.lock
    level: str = target.level or ""
    if target.level and target.no_tpu:
        level += " (no-tpu)"
    return [cell or "-" for cell in (target.name, target.accelerator, target.python, *versions, lock, level)]
