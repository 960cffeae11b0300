import hashlib
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import pysequoia
import pytest
from fixtures.debian import BASE, OPTIONAL, Package, make_mirror, serve, signed, write_archive

from tpuenv._internal.cache.directory import Cache
from tpuenv._internal.debian import pinning
from tpuenv._internal.model import os_pins
from tpuenv._internal.model.manifest import Deb
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.network.settings import Settings
from tpuenv._internal.utils import files, places, ui
from tpuenv.errors import FaultError, InputError, OutsideError, UnreachableError

RELEASE = "debian/dists/bookworm/InRelease"
INDEX = "debian/dists/bookworm/main/binary-amd64/Packages.xz"


@pytest.fixture
def mirror(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Path]:
    make_mirror(root := tmp_path / "mirror")
    with serve(root) as url:
        monkeypatch.setenv("TPUENV_DEBIAN_MIRROR", url)
        monkeypatch.setenv("TPUENV_DEBIAN_SNAPSHOT", f"{url}/snapshot")
        yield root


@pytest.fixture
def store(tmp_path: Path, mirror: Path) -> Store:
    return Store(Cache(tmp_path / "cache"), Settings(index_only=True))


def publish(mirror: Path, *packages: Package) -> None:
    write_archive(mirror, "debian", {p.name: p for p in (*BASE, *OPTIONAL, *packages)}.values())


def changes(pins: Sequence[Deb], base: Sequence[Deb]) -> set[tuple[str, str, str]]:
    return {(pin.name, pin.version, pin.layer) for pin in pins if pin not in base}


def test_the_base_is_pinned_at_public_addresses(store: Store, mirror: Path) -> None:
    pins = pinning.resolve_os(store)
    assert [pin.name for pin in pins.base] == sorted(package.name for package in BASE)
    assert [pin.name for pin in pins.sandbox] == ["bubblewrap", "libc6"]
    for pin in pins.base:
        archive = "debian-security" if pin.name == "tzdata" else "debian"
        assert pin.url == f"https://deb.debian.org/{archive}/pool/{pin.filename}"
        data = (mirror / archive / "pool" / pin.filename).read_bytes()
        assert (pin.sha1, pin.size, pin.layer) == (hashlib.sha1(data).hexdigest(), len(data), "os")


def test_the_file_reads_back_and_only_the_base_is_in_its_digest(store: Store, tmp_path: Path) -> None:
    pins, path = pinning.resolve_os(store), tmp_path / "os.json"
    files.write(path, files.pretty(pins))
    assert os_pins.read(path) == pins
    assert msgspec.structs.replace(pins, sandbox=()).digest == pins.digest
    assert msgspec.structs.replace(pins, base=pins.base[1:]).digest != pins.digest
    for text, message in (('{"format": 2}', "format 2"), ('{"format": 1}', "damaged")):
        path.write_text(text)
        with pytest.raises(InputError, match=message):
            os_pins.read(path)


def test_no_names_need_no_network(store: Store) -> None:
    base = pinning.resolve_os(store).base
    assert pinning.add_packages(Store(store.cache, Settings(offline=True)), base, []) == base


def test_a_package_brings_its_dependencies_and_no_recommendation(store: Store, mirror: Path) -> None:
    base = pinning.resolve_os(store).base
    publish(mirror, Package("libc6", "2.0"))
    pins = pinning.add_packages(store, base, ["hello"])
    assert changes(pins, base) == {("hello", "1.0", "system"), ("libhello", "1.0", "system")}


def test_a_base_pin_moves_when_needed_and_stays_there(store: Store, mirror: Path) -> None:
    base = pinning.resolve_os(store).base
    publish(mirror, Package("libc6", "2.0"), Package("dev", "2.0", {"Depends": "libc6 (= 2.0)"}))
    pins = pinning.add_packages(store, base, ["dev"])
    assert changes(pins, base) == {("dev", "2.0", "system"), ("libc6", "2.0", "os")}
    publish(mirror, Package("libc6", "3.0"), Package("dev", "3.0", {"Depends": "libc6 (= 3.0)"}))
    assert pinning.add_packages(store, base, ["dev"], pins) == pins
    assert ("libc6", "2.0", "os") not in changes(pinning.add_packages(store, base, ["hello"], pins), base)


def test_a_pin_that_left_the_mirror_comes_from_the_snapshot(store: Store, mirror: Path) -> None:
    base = pinning.resolve_os(store).base
    pins = pinning.add_packages(store, base, ["hello"])
    hello = next(pin for pin in pins if pin.name == "hello")
    publish(mirror, replace(OPTIONAL[1], version="2.0"))
    shutil.rmtree(store.cache.root)
    gone = (mirror / "debian/pool" / hello.filename).rename(mirror / "gone")
    with pytest.raises(UnreachableError, match=r"hello_1\.0_amd64\.deb can't be downloaded"):
        pinning.add_packages(Store(store.cache), base, ["hello"], pins)
    (mirror / "snapshot/file").mkdir(parents=True)
    gone.rename(mirror / "snapshot/file" / hello.sha1)
    assert pinning.add_packages(Store(store.cache), base, ["hello"], pins) == pins


def test_an_unknown_name_gets_suggestions(store: Store) -> None:
    with pytest.raises(InputError, match="no package named 'helo'") as caught:
        pinning.add_packages(store, (), ["helo"])
    assert "hello" in caught.value.hint


def test_a_pinned_file_that_is_no_package_is_a_fault(store: Store, tmp_path: Path) -> None:
    (junk := tmp_path / "junk").write_bytes(b"junk")
    pin = msgspec.structs.replace(pinning.resolve_os(store).base[0], sha256=store.add(junk)[0])
    with pytest.raises(FaultError, match="not a sound Debian package"):
        pinning.add_packages(store, [pin], ["hello"])


def test_an_index_is_checked_and_then_cached(store: Store, mirror: Path) -> None:
    sound = (mirror / INDEX).read_bytes()
    (mirror / INDEX).write_bytes(sound + b"x")
    with pytest.raises(UnreachableError, match="InRelease says"):
        pinning.resolve_os(store)
    (mirror / INDEX).write_bytes(sound)
    pins = pinning.resolve_os(store)
    (mirror / INDEX).unlink()
    assert pinning.resolve_os(store) == pins


@pytest.mark.parametrize("text", ["", "SHA256:\n ../up 1 main/binary-amd64/Packages.xz\n"])
def test_a_release_file_must_give_a_hash(store: Store, mirror: Path, text: str) -> None:
    (mirror / "debian/dists/bookworm/InRelease").write_bytes(signed(f"Codename: bookworm\n{text}"))
    with pytest.raises(UnreachableError, match="gives no hash"):
        pinning.resolve_os(store)


def text_of(mirror: Path) -> str:
    return (mirror / RELEASE).read_text().partition("\n\n")[2].partition("-----BEGIN")[0]


@pytest.mark.parametrize(
    "forge",
    [
        lambda text, _: text.encode(),
        lambda text, _: b"",
        lambda text, _: b"<html>",
        lambda text, _: signed(text, pysequoia.Tsk.generate("A stranger")),
        lambda _, whole: whole.replace(b"SHA256:\n", b"Label: x\nSHA256:\n"),
        lambda _, whole: whole[:-60],
    ],
    ids=["unsigned", "empty", "a page", "another key", "changed", "cut"],
)
def test_a_release_file_that_debian_didnt_sign_is_refused(store: Store, mirror: Path, forge) -> None:
    (mirror / RELEASE).write_bytes(forge(text_of(mirror), (mirror / RELEASE).read_bytes()))
    with pytest.raises(UnreachableError, match="no valid signature") as caught:
        pinning.resolve_os(store)
    assert "TPUENV_DEBIAN_KEYRING" in caught.value.hint and "backtrace" not in caught.value.message


@pytest.mark.parametrize("form", ["{forged}\n{sound}", "{sound}\n{forged}"])
def test_text_outside_the_signature_counts_for_nothing(store: Store, mirror: Path, form: str) -> None:
    sound = (mirror / RELEASE).read_text()
    publish(mirror, Package("apt", "6.6"))
    (mirror / RELEASE).write_text(form.format(forged=text_of(mirror), sound=sound))
    with pytest.raises(UnreachableError, match=r"no valid signature|InRelease says"):
        pinning.resolve_os(store)


def test_another_suites_release_file_is_refused(store: Store, mirror: Path) -> None:
    (mirror / RELEASE).write_bytes(signed(text_of(mirror).replace("bookworm", "bullseye")))
    with pytest.raises(UnreachableError, match="is that of 'bullseye'"):
        pinning.resolve_os(store)


@pytest.mark.parametrize(("year", "count"), [(2020, 1), (2999, 0)])
def test_a_mirror_that_has_fallen_behind_is_named(store: Store, mirror: Path, year: int, count: int) -> None:
    (mirror / RELEASE).write_bytes(signed(f"Valid-Until: Wed, 01 Jan {year} 00:00:00 UTC\n{text_of(mirror)}"))
    with ui.directed_to(None) as warnings:
        pinning.resolve_os(store)
    assert ["expired on 2020-01-01" in warning for warning in warnings] == [True] * count


def test_only_debians_keys_are_trusted_by_default(store: Store, mirror: Path, monkeypatch) -> None:
    monkeypatch.delenv("TPUENV_DEBIAN_KEYRING")
    with pytest.raises(UnreachableError, match="no valid signature"):
        pinning.resolve_os(store)
    keys = pysequoia.Cert.split_file(str(places.DATA / "debian-archive-keyring.gpg"))
    assert "b8b80b5b623eab6ad8775c45b7c5d7d6350947f8" in [key.fingerprint for key in keys]
    monkeypatch.setenv("TPUENV_DEBIAN_KEYRING", str(mirror / INDEX))
    with pytest.raises(InputError, match="TPUENV_DEBIAN_KEYRING"):
        pinning.resolve_os(store)


def test_a_damaged_index_is_reported(store: Store, mirror: Path) -> None:
    publish(mirror, Package("apt", fields={"Depends": "libc6 (=> 1)"}))
    with pytest.raises(OutsideError, match="damaged at apt"):
        pinning.resolve_os(store)
    (mirror / INDEX).write_bytes(b"x")
    row = f"{hashlib.sha256(b'x').hexdigest()} 1 main/binary-amd64/Packages.xz"
    (mirror / "debian/dists/bookworm/InRelease").write_bytes(signed(f"Codename: bookworm\nSHA256:\n {row}\n"))
    with pytest.raises(OutsideError, match="index is damaged"):
        pinning.resolve_os(store)
