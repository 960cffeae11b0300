"""Targets whose layers are compressed with zstd."""

import io
import json
import tarfile
from pathlib import Path

import pytest
from fixtures import packages
from fixtures.world import SITE, locked, read_lock, tpuenv, write_target
from msgspec.structs import replace

from tpuenv._internal.build.stage import build
from tpuenv._internal.engines import driver, sandbox
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.utils import files
from tpuenv.errors import OutsideError

pytestmark = pytest.mark.usefixtures("mirror")
ZSTD = 'compression = "zstd"'


def media_types(image):
    return {layer["mediaType"].rpartition(".")[2] for layer in json.loads(image.manifest)["layers"]}


def test_only_the_compression_of_a_package_differs():
    usual = build(locked("six"), Store())
    other = build(locked("six", more='Compression = " ZSTD"'), Store())
    assert (media_types(usual), media_types(other)) == ({"tar+gzip"}, {"tar+zstd"})
    # The last layer holds the lock itself.
    assert [x.diff_id for x in usual.layers[:-1]] == [x.diff_id for x in other.layers[:-1]]
    assert {other.blob(layer).read_bytes()[:4] for layer in other.layers} == {b"\x28\xb5\x2f\xfd"}


def test_a_child_inherits_it_and_may_go_back():
    locked("six", more=ZSTD)
    assert locked(name="child", extends="t").compression == "zstd"
    assert locked(name="child", extends="t", more='compression = "gzip"').compression == "gzip"


def test_naming_the_default_changes_no_lock_and_the_other_makes_it_stale():
    locked("six")
    assert "compression" not in Path("lockfiles/t/manifest.json").read_text()
    write_target("t", "six", more='compression = "gzip"')
    tpuenv("lock", "t", "--check")
    write_target("t", "six", more=ZSTD)
    stale = tpuenv("lock", "t", "--check", status=1)
    assert "`compression` changed" in stale.out + stale.err


def test_an_unknown_compression_is_refused():
    write_target("t", "six", more='compression = "xz"')
    assert "Choose from: gzip, zstd." in tpuenv("lock", "t", status=2).err


def test_a_file_that_spans_frames_is_unpacked_and_the_sbom_reads_past_it(tmp_path):
    text = "".join(f"{number}\n" for number in range(1_500_000))
    inner = "Metadata-Version: 2.1\nName: inner\nVersion: 3\n"
    members = {"big/a.txt": text, "big/inner-3.dist-info/METADATA": inner}
    filename, data = packages.wheel("big", "1", files=members)
    Path(filename).write_bytes(data)
    image = build(locked(f"big @ ./{filename}", more=ZSTD), Store())
    (root := tmp_path / "root").mkdir()
    sandbox.assemble(image, root)
    assert (root / SITE / "big/a.txt").read_text() == text
    tpuenv("export", "t", "--format=cyclonedx", "--output=sbom.json")
    assert "pkg:pypi/inner@3" in Path("sbom.json").read_text()


def test_damage_is_reported_before_decompressing():
    image = build(locked("six", more=ZSTD), Store())
    image.blob(image.layers[0]).write_bytes(b"damaged")
    with pytest.raises(OutsideError, match="is damaged"):
        image.decompressed(image.layers[0])


@pytest.mark.parametrize(
    ("setting", "version", "is_plain"),
    [
        (ZSTD, "20.10.24+dfsg1", True),
        (ZSTD, "23.0.0", False),
        (ZSTD, "4.3.1", False),
        (ZSTD, "dev", False),
        ("", "20.10.24", False),
    ],
)
def test_only_a_docker_without_zstd_is_sent_plain_layers(setting, version, is_plain, capsys):
    image = build(locked("six", more=setting), Store())
    chunks, size = driver.docker_archive(image, version)
    with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as archive:
        (listed,) = json.load(archive.extractfile("manifest.json"))
        sent = [archive.extractfile(name).read() for name in listed["Layers"]]
        assert archive.extractfile(listed["Config"]).read() == image.config
    assert list(map(files.digest, sent)) == [x.diff_id if is_plain else x.digest for x in image.layers]
    assert sum(map(len, sent)) == size
    assert ("could not pull" in capsys.readouterr().err) == is_plain


def test_a_changed_lock_has_its_own_digest_though_the_first_was_remembered():
    locked("six")
    lock = read_lock()
    before = lock.digest
    assert replace(lock, compression="zstd").digest != before == replace(lock).digest
