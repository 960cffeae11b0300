"""An index page's wheels for other systems are mostly not parsed, and that changes no answer."""

import datetime
import json

from packaging.version import Version

from tpuenv._internal.cache.directory import Cache
from tpuenv._internal.index.wheels import Catalogue, Platform
from tpuenv._internal.network.downloads import Store

FOREIGN = ("win_amd64", "macosx_11_0_arm64", "musllinux_1_2_x86_64", "manylinux_2_28_aarch64")
OURS = ("manylinux2014_x86_64", "linux_x86_64", "macosx_10_9_intel.manylinux1_x86_64")


def test_each_release_is_still_offered_with_every_file_that_suits(mirror):
    suiting = [f"p-1-cp312-cp312-{system}.whl" for system in OURS] + ["p-1-1-py3-none-any.whl"]
    foreign = [f"p-{version}-cp312-cp312-{system}.whl" for version in (1, 2) for system in FOREIGN]
    names = [
        *foreign,
        *suiting,
        "p-2.tar.gz",
        "p-3-cp312-cp312-win32.whl",
        "p-3.tar.gz",
        "p-4-py3-none-win32.whl",
    ]
    files = [{"filename": name, "url": name, "hashes": {}} for name in names]
    (mirror.root / "simple/p").mkdir(parents=True)
    page = {"name": "p", "meta": {"api-version": "1.0"}, "files": files}
    (mirror.root / "simple/p/index.json").write_text(json.dumps(page))

    catalogue = Catalogue(Store(Cache()), Platform("3.12.1", datetime.date(2030, 1, 1)))
    assert sorted(map(str, catalogue.offered("p"))) == ["1", "2", "3", "4"]
    assert {file.filename for file in catalogue.wheels("p")[Version("1")]} == set(suiting)
    assert list(catalogue.sdists("p")) == [Version("3")]
    assert len(catalogue.store.index.files("p")) == len(names) - 4
