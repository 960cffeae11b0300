"""Public outcomes of MaxText on real TPUs, as commands for today's MaxText."""

import csv
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

_BATCH = "per_device_batch_size"
_ALWAYS = {
    "run_name": "rehearsal",
    "base_output_directory": "/tmp/maxtext",
    "dataset_type": "synthetic",
    "steps": "2",
    "enable_checkpointing": "false",
    "enable_goodput_recording": "false",
    "enable_tensorboard": "false",
    "monitor_goodput": "false",
}
# Several slices only copy the model, so one is rehearsed. MaxText now refuses random routing in these runs.
_DROPPED = ("compile_topology_num_slices", "use_random_routing")


@dataclass(frozen=True)
class Row:
    name: str
    accelerator: str
    flags: dict[str, str]
    works: bool
    argument_gib: float | None = None
    temp_gib: float | None = None
    total_gib: float | None = None

    @property
    def command(self) -> list[str]:
        flags = [f"{name}={value}" for name, value in (_ALWAYS | self.flags).items()]
        return ["python", "-m", "maxtext.trainers.pre_train.train", *flags]

    def moved(self) -> "Row | None":
        """Halves the batch of a row that works, and doubles that of one that doesn't."""
        batch = float(self.flags[_BATCH])
        if not self.works:
            batch *= 2
        elif batch >= 2:
            batch //= 2
        elif int(self.flags.get("ici_tensor_parallelism", 1)) > 1:
            batch /= 2
        else:
            # Only devices that share an example can each have less than one.
            return None
        moved = replace(self, argument_gib=None, temp_gib=None, total_gib=None)
        return replace(moved, name=f"{self.name} at {batch:g}", flags=self.flags | {_BATCH: str(batch)})


def read(path: Path) -> Iterator[Row]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            if row["program"] == "maxtext":
                figures = [
                    float(row[key]) if row[key] else None for key in ("argument_gib", "temp_gib", "total_gib")
                ]
                works = row["outcome"] != "out-of-memory"
                yield Row(row["id"], row["accelerator"], dict(_flags(row["flags"])), works, *figures)


def _flags(text: str) -> Iterator[tuple[str, str]]:
    for name, _, value in (flag.partition("=") for flag in text.split()):
        if name.startswith("tile_"):
            # Each matrix and each pass has its own tiles now.
            for matrix, step in itertools.product(("wi", "wo"), ("fwd", "dlhs", "drhs")):
                yield f"{matrix}_tile_{step}_{name.removeprefix('tile_')}", value
        elif name not in _DROPPED:
            yield name, value
