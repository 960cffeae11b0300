"""A wheel as the entries that installing it makes."""

import base64
import csv
import hashlib
import io
import os
import re
import struct
import zipfile
from collections.abc import Iterator
from email.parser import BytesHeaderParser
from importlib.metadata import EntryPoint, PathDistribution
from pathlib import Path
from posixpath import dirname, normpath, relpath

from tpuenv._internal.archive.entries import Deflated, Entry, file, unpacked, unpacking
from tpuenv._internal.model.manifest import PREFIX, Wheel
from tpuenv._internal.utils import files, ui
from tpuenv.errors import FaultError

WHEEL_VERSION = (1, 0)
MAX_READ = 128 << 20
"""The limit on a file that is held in memory: the wheel's own metadata, and a script in Python."""
_SHEBANG = f"#!{PREFIX}/bin/python\n"
_LOCAL_HEADER = struct.Struct("<26xHH")
_SETS_LIBRARY_PATH = re.compile(rb"^configure_library_path\(\)", re.MULTILINE)
_INSTEAD = b"# tpuenv removed a call that set TPU_LIBRARY_PATH here, so that torch_xla loads its own libtpu."


def wheel_entries(path: Path, pin: Wheel, *, movable: bool = False) -> Iterator[Entry]:
    """Gives the installed wheel's entries.

    `movable` keeps the scripts' hashes out of RECORD, since their first line will be rewritten.
    """
    with path.open("rb") as stream, unpacking(), zipfile.ZipFile(stream) as archive:
        if pin.member:
            yield _entry(archive, stream.fileno(), archive.getinfo(pin.member), pin.destination)
        else:
            yield from _install(archive, stream.fileno(), pin, movable)


def _install(archive: zipfile.ZipFile, descriptor: int, pin: Wheel, movable: bool) -> Iterator[Entry]:
    site, info_dir = pin.destination, _info_dir(archive, pin)
    _check_version(archive, info_dir, pin)
    schemes = {
        "purelib": site,
        "platlib": site,
        "scripts": f"{PREFIX}/bin",
        "data": PREFIX,
        "headers": f"{PREFIX}/include/{site.split('/')[-2]}/{pin.name}",
    }
    listed = _read(archive, f"{info_dir}/RECORD").decode().splitlines()
    declared = {row[0]: row[1] for row in csv.reader(listed) if len(row) > 1}
    record: list[tuple[str, str, int | str]] = []

    def recorded(entry: Entry, checksum: str | None = None) -> Entry:
        inside = entry.path.removeprefix(f"{site}/")
        name = relpath(entry.path, site) if inside == entry.path else inside
        if movable and entry.path.startswith(f"{PREFIX}/bin/"):
            record.append((name, "", ""))
        else:
            record.append((name, _checksum(entry.read()) if checksum is None else checksum, entry.size))
        return entry

    made = {f"{info_dir}/RECORD", f"{info_dir}/INSTALLER"}
    for name, info in _files(archive).items():
        if name in made or "__pycache__" in name.split("/"):
            continue
        top, _, rest = name.partition("/")
        if top.endswith(".data"):
            scheme, _, rest = rest.partition("/")
        else:
            scheme, rest = "purelib", name
        if scheme not in schemes:
            raise zipfile.BadZipFile(f"{name} is in no known place")
        entry = _entry(archive, descriptor, info, f"{schemes[scheme]}/{rest}", scheme == "scripts")
        if scheme == "scripts" and archive.open(info).read(8) == b"#!python":
            body = _read(archive, info.filename).partition(b"\n")[2]
            yield recorded(file(entry.path, _SHEBANG.encode() + body, 0o755))
        elif pin.patch and name == "libtpu/__init__.py":
            yield recorded(file(entry.path, _SETS_LIBRARY_PATH.sub(_INSTEAD, entry.read())))
        else:
            yield recorded(entry, declared.get(info.filename, ""))
    for point in _scripts(archive, info_dir):
        yield recorded(file(f"{PREFIX}/bin/{point.name}", _launcher(point), 0o755))
    yield recorded(file(f"{site}/{info_dir}/INSTALLER", "tpuenv\n"))
    table = io.StringIO()
    csv.writer(table, lineterminator="\n").writerows([*record, (f"{info_dir}/RECORD", "", "")])
    yield file(f"{site}/{info_dir}/RECORD", table.getvalue())


def _info_dir(archive: zipfile.ZipFile, pin: Wheel) -> str:
    tops = {name.partition("/")[0] for name in archive.namelist()}
    found = [top for top in tops if top.endswith(".dist-info")]
    if len(found) != 1:
        raise FaultError(
            f"{pin.filename} has {len(found)} .dist-info folders, and a wheel has one.",
            "Pin another release.",
        )
    return found[0]


def _check_version(archive: zipfile.ZipFile, info_dir: str, pin: Wheel) -> None:
    """Refuses a newer major version and warns of a newer minor one, as the format's specification asks."""
    declared = str(BytesHeaderParser().parsebytes(_read(archive, f"{info_dir}/WHEEL"))["Wheel-Version"] or "")
    if not (found := re.fullmatch(r"([0-9]{1,9})(?:\.([0-9]{1,9}))?(?:\.[0-9]+)*", declared.strip())):
        raise zipfile.BadZipFile("its WHEEL file has no Wheel-Version like 1.0")
    version = int(found[1]), int(found[2] or 0)
    said = f"{pin.filename} has Wheel-Version {found[0]}, and this tpuenv knows 1.0"
    if version[0] > WHEEL_VERSION[0]:
        raise FaultError(f"{said}.", "Pin an earlier release, or upgrade tpuenv.")
    if version > WHEEL_VERSION:
        ui.warn(f"{said}. It is installed as that.")


def _files(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """Gives the files by their plain paths, in order. Of two with one path the last counts, as for pip."""
    listed = sorted(archive.infolist(), key=lambda info: info.filename)
    found = {normpath(info.filename): info for info in listed if not info.filename.endswith("/")}
    for folder in set(map(dirname, found)):
        while folder.strip("/"):
            if folder in found:
                raise zipfile.BadZipFile(f"{folder} is both a file and a folder")
            folder = dirname(folder)
    return found


def _read(archive: zipfile.ZipFile, name: str) -> bytes:
    try:
        info = archive.getinfo(name)
    except KeyError:
        raise zipfile.BadZipFile(f"it has no {name}") from None
    if info.file_size > MAX_READ:
        raise zipfile.BadZipFile(f"{name} is over {MAX_READ >> 20} MB")
    with archive.open(info) as stream:
        return stream.read(MAX_READ)


def _scripts(archive: zipfile.ZipFile, info_dir: str) -> list[EntryPoint]:
    name = f"{info_dir}/entry_points.txt"
    if name not in archive.namelist():
        return []
    if archive.getinfo(name).file_size > MAX_READ:
        raise zipfile.BadZipFile(f"{name} is over {MAX_READ >> 20} MB")
    try:
        points = PathDistribution(zipfile.Path(archive, f"{info_dir}/")).entry_points
    except TypeError:
        raise zipfile.BadZipFile(f"{name} has a line that is not `name = value`") from None
    return [point for point in points if point.group in ("console_scripts", "gui_scripts")]


def _entry(
    archive: zipfile.ZipFile, descriptor: int, info: zipfile.ZipInfo, path: str, executable: bool = False
) -> Entry:
    mode = 0o755 if executable or info.external_attr >> 16 & 0o111 else 0o644
    if info.compress_type == zipfile.ZIP_DEFLATED and info.file_size:
        deflated = Deflated(unpacked(_raw(descriptor, info)), info.CRC, info.file_size)
        return Entry(path, "file", mode, info.file_size, deflated)
    return Entry(path, "file", mode, info.file_size, unpacked(files.chunks(archive.open(info))))


def _raw(descriptor: int, info: zipfile.ZipInfo) -> Iterator[bytes]:
    """Gives an entry's bytes as they lie in the zip, which `zipfile` has no call for."""
    lengths = _LOCAL_HEADER.unpack(os.pread(descriptor, _LOCAL_HEADER.size, info.header_offset))
    start = info.header_offset + _LOCAL_HEADER.size + sum(lengths)
    end = start + info.compress_size
    for offset in range(start, end, files.CHUNK // 4):
        chunk = os.pread(descriptor, min(files.CHUNK // 4, end - offset), offset)
        if not chunk:
            raise zipfile.BadZipFile(f"{info.filename} ends after the file")
        yield chunk


def _checksum(data: bytes) -> str:
    return "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")


def _launcher(point: EntryPoint) -> str:
    if not point.pattern.match(point.value) or not point.attr:
        raise zipfile.BadZipFile(f"its script {point.name} names no function")
    return (
        f"{_SHEBANG}import sys\n"
        f"from {point.module} import {point.attr.partition('.')[0]}\n"
        f"if __name__ == '__main__':\n    sys.exit({point.attr}())\n"
    )
