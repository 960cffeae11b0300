"""The one file that a user sends back from a TPU, however certifying ended there.

It is written at the start and after each line of progress, so that even a killed run leaves one.
"""

import datetime
import io
import os
import platform
import shutil
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, TextIO, cast

import msgspec
import psutil
from msgspec.structs import replace

from tpuenv._internal.certify.scrubbing import Scrubber
from tpuenv._internal.certify.smoke_suite import NoVerdict
from tpuenv._internal.model import machine, written
from tpuenv._internal.model.certificate import Certificate, Check
from tpuenv._internal.model.detection import Machine
from tpuenv._internal.model.finding import Finding
from tpuenv._internal.model.machine import Tpu
from tpuenv._internal.utils import checksums, files, ui, user_files
from tpuenv.errors import InputError, TpuenvError

FORMAT = 1
MAX_LOG_LINES = 500
MAX_LINE = 2000
_OF_INTEREST = ("TPU_", "CLOUD_TPU_", "LIBTPU_", "MEGASCALE_", "PJRT_", "JAX_", "XLA_", "XRT_")
# Any other variable of interest is listed without its value, since we can't know what it holds.
_WITH_VALUE = frozenset(
    {
        "CLOUD_TPU_TASK_ID",
        "JAX_PLATFORMS",
        "LIBTPU_INIT_ARGS",
        "MEGASCALE_NUM_SLICES",
        "MEGASCALE_SLICE_ID",
        "PJRT_DEVICE",
        "TPU_ACCELERATOR_TYPE",
        "TPU_CHIPS_PER_HOST_BOUNDS",
        "TPU_CHIPS_PER_PROCESS_BOUNDS",
        "TPU_HOST_BOUNDS",
        "TPU_LIBRARY_PATH",
        "TPU_PROCESS_ADDRESSES",
        "TPU_PROCESS_BOUNDS",
        "TPU_SKIP_MDS_QUERY",
        "TPU_TOPOLOGY",
        "TPU_VISIBLE_CHIPS",
        "TPU_WORKER_HOSTNAMES",
        "TPU_WORKER_ID",
        "XLA_FLAGS",
    }
)


class _Tee(io.TextIOBase):
    """Passes progress on to the user's stream, if there is one, and gives it to the report too."""

    def __init__(self, stream: TextIO | None, report: "FieldReport") -> None:
        self._stream, self._report = stream, report

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return getattr(self._stream, "encoding", None) or "utf-8"

    def isatty(self) -> bool:
        return bool(self._stream and self._stream.isatty())

    def write(self, text: str) -> int:
        # A progress bar draws itself many times a second, each time with this sequence for erasing a line.
        if "\x1b[2K" not in text:
            self._report.add_to_log(text)
        if self._stream:
            self._stream.write(text)
            self._stream.flush()
        return len(text)


class FieldReport:
    def __init__(self, output: user_files.Output, asked: Mapping[str, object], cache: Path) -> None:
        self._output = output
        self._scrubber = Scrubber(os.environ)
        self._lines: list[str] = []
        self._open_line = ""
        self._content: dict[str, Any] = {"format": FORMAT, "checksum": checksums.BLANK}
        self._add(
            outcome="unfinished",
            error=None,
            tpuenv=version("tpuenv"),
            started=datetime.datetime.now(datetime.timezone.utc),
            asked=asked,
            machine=describe_machine(cache),
        )
        self.log = cast(TextIO, _Tee(ui.stream(), self))
        """The run writes its progress to this stream."""

    def add_to_log(self, text: str) -> None:
        # Only whole lines are scrubbed, since a secret may come in two pieces.
        lines, newline, self._open_line = (self._open_line + text).rpartition("\n")
        if not newline:
            return
        self._lines += [line[:MAX_LINE] for line in self._scrubber.text(lines).split("\n")]
        del self._lines[:-MAX_LOG_LINES]
        # The last save reports a full disk. Until then, it is no reason to stop.
        with suppress(OSError, InputError):
            self.save()

    def add_result(self, found: Certificate, findings: Sequence[Finding], error: TpuenvError | None) -> None:
        # The layers' fingerprints are long, and say nothing of this machine.
        checks = _without_users_output(found.predicate.checks)
        short = replace(found, predicate=replace(found.predicate, layers=(), checks=checks))
        if any(_is_users_test(check) and check.broke for check in checks):
            findings = [replace(finding, evidence=()) for finding in findings]
        self._add(outcome="failed" if error else "passed", certificate=short, findings=findings)
        if error:
            self._add(error=_described(error))

    def add_failure(self, error: BaseException) -> None:
        if isinstance(error, KeyboardInterrupt):
            self._add(outcome="interrupted")
        else:
            self._add(outcome="error", error=_described(error))
        if isinstance(error, NoVerdict):
            self._add(checks=_without_users_output(error.checks))

    def save(self) -> None:
        """Writes the report so far. A pipe can't be rewritten, so it gets only the final report."""
        if not self._output.is_stream:
            self._write()

    def _write(self) -> None:
        self._output.write(checksums.filled(files.pretty(self._content | {"log": self._lines})))

    def close(self) -> None:
        if self._open_line:
            self.add_to_log("\n")
        self._write()

    def _add(self, **parts: object) -> None:
        self._content |= self._scrubber.data(msgspec.to_builtins(parts))


def _is_users_test(check: Check) -> bool:
    return check.name.startswith("test:")


def _without_users_output(checks: Sequence[Check]) -> tuple[Check, ...]:
    """A test of the user's may print a secret that has no known shape."""
    return tuple(
        replace(check, message="", evidence={}) if _is_users_test(check) else check for check in checks
    )


def _described(error: BaseException) -> dict[str, str]:
    if isinstance(error, TpuenvError):
        return {"kind": error.kind, "message": error.message, "hint": error.hint}
    return {"kind": "bug", "message": "".join(traceback.format_exception(error)), "hint": ""}


@contextmanager
def recording(
    path: Path, asked: Mapping[str, object], cache: Path, overwrite: bool = False
) -> Iterator[FieldReport]:
    """Keeps the report at `path` up to date through the block, and notes whatever ends it."""
    try:
        report = FieldReport(user_files.claim(path, written.is_report, overwrite), asked, cache)
        report.save()
    except OSError as error:
        raise InputError(f"{path} can't be written: {error.strerror}.", "Name another file.") from None
    try:
        yield report
    except BaseException as error:
        report.add_failure(error)
        raise
    finally:
        report.close()
        ui.say(f"The report to send back is {path}")


def describe_machine(
    cache: Path, environ: Mapping[str, str] = os.environ, root: Path = Path("/")
) -> dict[str, Any]:
    """Gives the facts that explain a result. No chip is opened."""
    tpu = machine.detect(root)
    nodes = sorted([*root.glob("dev/accel*"), *root.glob("dev/vfio/*")])
    existing = next(folder for folder in (cache, *cache.parents) if os.path.isdir(folder))
    return {
        "notebook": machine.platform(environ),
        "tpu": _of_tpu(tpu, environ, root) if tpu else None,
        "pci": Machine(root).google_devices(),
        "can_open": {f"/{node.relative_to(root)}": os.access(node, os.R_OK | os.W_OK) for node in nodes},
        "variables": {
            name: value if name in _WITH_VALUE else None
            for name, value in sorted(environ.items())
            if name.startswith(_OF_INTEREST)
        },
        "system": platform.platform(),
        "distribution": _distribution(),
        "python": platform.python_version(),
        "is_root": os.name == "posix" and os.geteuid() == 0,
        "in_container": (root / ".dockerenv").exists() or "KUBERNETES_SERVICE_HOST" in environ,
        "memory_bytes": psutil.virtual_memory().total,
        "lockable_bytes": _lockable_bytes(),
        "free_bytes_for_cache": shutil.disk_usage(existing).free,
    }


def _of_tpu(tpu: Tpu, environ: Mapping[str, str], root: Path) -> dict[str, Any]:
    row = tpu.accelerator(environ)
    return {
        "generation": tpu.generation,
        "chips": tpu.chips,
        "accelerator": row.accelerator_type if row else None,
        "hosts": row.hosts if row else None,
        "metadata": dict(tpu.metadata),
        # A command line may hold a secret, so the processes go by number.
        "held_by": sorted(tpu.holders(root)),
    }


def _distribution() -> str | None:
    with suppress(OSError):
        return platform.freedesktop_os_release().get("PRETTY_NAME")
    return None


def _lockable_bytes() -> int | None:
    """Gives Linux's limit on locked memory, or -1 for none. libtpu fails under a low one."""
    if not psutil.LINUX:
        return None
    soft_limit, _ = psutil.Process().rlimit(psutil.RLIMIT_MEMLOCK)
    return int(soft_limit)
