"""Headers that would make a reader loop, overflow or fill the disk are refused at once."""

import tarfile

import pytest
from fixtures.debian import Package, ar, tar

from tpuenv._internal.debian.unpack import payload
from tpuenv.errors import FaultError


def unpack(tmp_path, data):
    (tmp_path / "x.deb").write_bytes(data)
    return list(payload(tmp_path / "x.deb"))


def test_a_negative_size_in_the_outer_archive(tmp_path):
    with pytest.raises(FaultError, match="negative size"):
        unpack(tmp_path, Package("x").deb.replace(b"4         `\n", b"-60       `\n", 1))


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"size": -512, "type": b"Z"}, "impossible size or owner"),
        ({"uid": 10**30}, "impossible size or owner"),
        ({"pax_headers": {"GNU.sparse.map": "0,0", "GNU.sparse.size": str(2**50)}}, "sparse file"),
        ({"name": "a/" * 3000 + "b"}, "folders deep"),
        ({"type": tarfile.SYMTYPE}, "broken link"),
        ({"type": tarfile.LNKTYPE, "linkname": "../../etc/shadow"}, "unsafe path"),
    ],
)
def test_a_header_that_no_file_could_have(tmp_path, fields, said):
    member = tarfile.TarInfo("a")
    for name, value in fields.items():
        setattr(member, name, value)
    header = member.tobuf(tarfile.GNU_FORMAT if member.size < 0 else tarfile.PAX_FORMAT)
    control = tar({"/control": Package("x").control.encode()})
    data = tarfile.TarInfo("first").tobuf() + header + bytes(1024)
    with pytest.raises(FaultError, match=said):
        unpack(tmp_path, ar({"debian-binary": b"2.0\n", "control.tar.xz": control, "data.tar": data}))
