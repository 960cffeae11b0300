"""What each harness does with one input. Anything that it raises is a finding, except a plain refusal."""

import io
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from ci.fuzz import seeds
from smoke.binary import demangle, elf, numpy_abi
from smoke.binary.loader import read_cache
from tpuenv._internal.archive import entries
from tpuenv._internal.debian import configure, loader, scripts, unpack
from tpuenv._internal.doctor import diagnosis
from tpuenv._internal.doctor.report import Report
from tpuenv._internal.layers.contents import DAMAGE
from tpuenv._internal.model import certificate, target
from tpuenv._internal.model.manifest import PREFIX, Wheel, site_packages
from tpuenv._internal.oci.layer import LayerWriter
from tpuenv._internal.requirements import listing, reading
from tpuenv._internal.status import site
from tpuenv._internal.status.site import Row
from tpuenv._internal.utils import files, ui
from tpuenv._internal.wheel.unpack import wheel_entries
from tpuenv.errors import TpuenvError

Harness = Callable[[bytes, Path], None]


def attempt(harness: Harness, data: bytes, scratch: Path) -> None:
    with ui.directed_to(None), suppress(TpuenvError):
        harness(data, scratch)


def _saved(path: Path, data: bytes) -> Path:
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(data)
    return path


def _write_layer(found: Iterable[entries.Entry]) -> None:
    LayerWriter(io.BytesIO()).add_all(found)


def read_elf(data: bytes, scratch: Path) -> None:
    path = _saved(scratch / "libx.so", data)
    read_cache(path)
    with suppress(elf.Unreadable):
        library = elf.read(str(path))
        numpy_abi.built_for(library)
        elf.exports(str(path), {symbol.name for symbol in library.undefined})
        for symbol in library.undefined:
            demangle.readable(symbol.name.decode(errors="replace"))
    loader.soname(entries.file("/usr/lib/libx.so", data))


def read_wheel(data: bytes, scratch: Path) -> None:
    packed = seeds.zipped(seeds.members(data)) if data.startswith(seeds.MARK) else data
    path = _saved(scratch / "x-1-py3-none-any.whl", packed)
    pin = Wheel(name="x", version="1", url=path.name, sha256="", size=0, destination=site_packages("3.12"))
    writer = LayerWriter(io.BytesIO())
    with suppress(*DAMAGE):
        for entry in wheel_entries(path, pin):
            assert entry.path.startswith(f"{PREFIX}/"), "a wheel wrote outside the prefix"
            writer.add(entry)


def read_deb(data: bytes, scratch: Path) -> None:
    packed = seeds.deb(seeds.members(data)) if data.startswith(seeds.MARK) else data
    path = _saved(scratch / "x.deb", packed)
    _write_layer(unpack.payload(path))
    scripts.skipped_scripts([path])
    _write_layer(configure.state([path], []))


_KINDS = {b"version =": "uv.lock", b"import ": "setup.py", b"name:": "environment.yml"}


def read_dependencies(data: bytes, scratch: Path) -> None:
    """The first line tells the kinds of file apart."""
    if name := next((name for start, name in _KINDS.items() if data.startswith(start)), None):
        declared = reading.read([_saved(scratch / "alone" / name, data)], [], None, scratch)
    elif data.startswith(b"["):
        declared = reading.read([_saved(scratch / "pyproject.toml", data)], ["dev"], None, scratch)
    elif data.startswith(b"python ="):
        path = _saved(scratch / "t.toml", data)
        target.merge(path, target.read(path), None)
        return
    else:
        declared = reading.read([_saved(scratch / "requirements.txt", data)], [], None, scratch)
    files.pretty([str(refusal) for refusal in declared.refusals])


def read_log(data: bytes, scratch: Path) -> None:
    path, report = str(_saved(scratch / "log.txt", data)), Report()
    report.read_file(path)
    files.pretty(diagnosis.diagnose(report))
    listing.read(path)


def read_certificate(data: bytes, scratch: Path) -> None:
    path = _saved(scratch / "certificate.json", data)
    found = certificate.read(path)
    assert certificate.decode(files.pretty(found), "The copy") == found, "it changed when it was stored"
    certificate.shortfall(found, "hardware")
    diagnosis.of_certificate(found)
    site.page([Row(target.Target("t", path, "3.12", "v4-8"), found)], None)


BY_NAME: dict[str, Harness] = {
    "elf": read_elf,
    "wheel": read_wheel,
    "debian": read_deb,
    "dependencies": read_dependencies,
    "logs": read_log,
    "certificates": read_certificate,
}
