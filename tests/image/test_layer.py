import gzip
import io
import tarfile
import zipfile
import zlib

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from tpuenv._internal.archive import folder
from tpuenv._internal.archive.entries import Deflated, Entry, file, symlink
from tpuenv._internal.oci.layer import LayerWriter
from tpuenv._internal.utils import files
from tpuenv.errors import FaultError

NAMES = st.text("abé -", min_size=1, max_size=130)


def pieces(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def deflated(path, data, piece=7, crc=None):
    packer = zlib.compressobj(9, zlib.DEFLATED, -15)
    stream = pieces(packer.compress(data) + packer.flush(), piece)
    return Entry(path, size=len(data), content=Deflated(stream, zlib.crc32(data) if crc is None else crc))


def written(entries, compression="gzip"):
    writer = LayerWriter(blob := io.BytesIO(), compression)
    writer.add_all(entries)
    return blob, writer.finish()


@given(st.dictionaries(NAMES, st.tuples(st.binary(max_size=1500), st.booleans()), max_size=6))
def test_the_standard_library_reads_back_what_was_written(contents):
    blob, digests = written(
        (deflated if copy else file)(f"/d/{n}", data) for n, (data, copy) in contents.items()
    )
    plain = gzip.decompress(blob.getvalue())
    assert digests == (files.digest(blob.getvalue()), files.digest(plain))
    with tarfile.open(fileobj=io.BytesIO(plain)) as archive:
        found = {member.name[2:]: archive.extractfile(member).read() for member in archive if member.isfile()}
    assert found == {name: data for name, (data, _) in contents.items()}


def test_chunking_doesnt_reach_the_bytes():
    data = bytes(range(251)) * 40_000
    plain = [
        written([Entry("/a", size=len(data), content=pieces(data, size))])[1] for size in (4096, 3 << 20)
    ]
    copied = [written([deflated("/a", data, size)])[1] for size in (100, 1 << 20)]
    assert plain[0] == plain[1] and copied[0] == copied[1] and plain[0][1] == copied[0][1]


@given(st.dictionaries(NAMES, st.tuples(st.binary(max_size=1500), st.booleans()), max_size=6))
def test_a_zstd_layer_holds_the_same_tar(contents):
    def entries():
        return [(deflated if copy else file)(f"/d/{n}", data) for n, (data, copy) in contents.items()]

    blob, digests = written(entries(), "zstd")
    plain = zstandard.decompress(blob.getvalue())
    assert plain == gzip.decompress(written(entries())[0].getvalue())
    assert digests == (files.digest(blob.getvalue()), files.digest(plain))


def test_neither_chunking_nor_the_source_reaches_a_zstd_layer():
    data = bytes(range(251)) * 40_000
    plain = [Entry("/a", size=len(data), content=pieces(data, size)) for size in (4096, 3 << 20)]
    assert len({written([entry], "zstd")[1] for entry in [*plain, deflated("/a", data, 100)]}) == 1


def test_a_path_is_written_once_after_its_parents():
    blob, _ = written([file("/a/b/c", "first"), file("/a/b/c", "second"), file("/a/d", "")])
    with tarfile.open(fileobj=io.BytesIO(blob.getvalue())) as archive:
        assert archive.getnames() == ["a", "a/b", "a/b/c", "a/d"]
        assert archive.extractfile("a/b/c").read() == b"first"


@pytest.mark.parametrize("compression", ["gzip", "zstd"])
def test_a_wrong_checksum_or_size_is_caught(compression):
    with pytest.raises(zipfile.BadZipFile):
        written([deflated("/a", b"data", crc=1)], compression)
    with pytest.raises(FaultError, match="size"):
        written([Entry("/a", size=9, content=[b"short"])], compression)


@pytest.mark.parametrize("path", ["relative", "/a/../../b", "/a//b", "/etc/.wh.passwd"])
def test_unsafe_paths_are_refused(path):
    with pytest.raises(FaultError, match="unsafe"):
        file(path, "")


def test_a_folder_is_never_left_through_a_link(tmp_path):
    (tmp_path / "root").mkdir()
    with pytest.raises(FaultError, match="through a link"):
        folder.write([symlink("/out", str(tmp_path)), file("/out/escaped", "")], tmp_path / "root")
    assert not (tmp_path / "escaped").exists()
