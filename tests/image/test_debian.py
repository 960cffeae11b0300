import hashlib
import io
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import pytest
from debian.deb822 import Deb822
from fixtures.debian import BASE, LIB, Link, Package, ar, certificate, library, pem, tar
from hypothesis import given, settings
from hypothesis import strategies as st

from tpuenv._internal.archive.entries import Entry, file
from tpuenv._internal.debian import archive, configure, layout, unpack
from tpuenv._internal.oci.layer import LayerWriter
from tpuenv.errors import FaultError


class Tree(dict[str, Entry]):
    def __init__(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self.setdefault(entry.path, replace(entry, content=(entry.read(),)))

    def text(self, path: str) -> str:
        return self[path].read().decode()


def configured(folder: Path, *extra: Package, first: Iterable[str] = ()) -> Tree:
    return Tree(configure.state([package.write(folder) for package in (*BASE, *extra)], list(first)))


def test_payload_merges_usr_and_leaves_out_docs(tmp_path: Path) -> None:
    files: dict[str, bytes | Link] = {
        "/bin/tool": b"tool",
        "/bin/twin": Link("/bin/tool", hard=True),
        "/bin/moved": Link("/usr/bin/moved"),
        "/usr/bin/moved": b"moved",
        "/usr/share/doc/tool/copyright": b"free",
        "/usr/share/doc/tool/README": b"read",
        "/usr/share/doc/other": Link("tool"),
        "/usr/share/man/man1/tool.1": b"man",
        "/usr/share/tool/help": Link("/usr/share/doc/tool/README", hard=True),
        "/var/run/tool/pid": b"",
    }
    package = Package("tool", "1", {"Multi-Arch": "same"}, files, {"postinst": "#!/bin/sh\n"})
    tree, info = Tree(unpack.payload(package.write(tmp_path))), "/var/lib/dpkg/info/tool:amd64"
    assert {path for path, entry in tree.items() if entry.kind != "dir"} == {
        *("/usr/bin/tool", "/usr/bin/twin", "/usr/bin/moved", "/usr/share/tool/help", "/run/tool/pid"),
        *("/usr/share/doc/tool/copyright", "/usr/share/doc/other"),
        *(f"{info}.list", f"{info}.md5sums", f"{info}.postinst"),
    }
    assert not {"/bin", "/var/run"} & set(tree)
    assert tree["/usr/bin/twin"].link == "/usr/bin/tool"
    assert (tree.text("/usr/bin/moved"), tree.text("/usr/share/tool/help")) == ("moved", "read")
    assert "\n/bin/tool\n" in tree.text(f"{info}.list")
    assert "README" not in tree.text(f"{info}.list") + tree.text(f"{info}.md5sums")
    assert tree[f"{info}.postinst"].mode == 0o755


def test_no_layer_resets_a_special_mode(tmp_path: Path) -> None:
    upper = unpack.payload(Package("a", files={"/tmp/a": b""}).write(tmp_path))
    for entries in (layout.skeleton(), upper, layout.keep_modes([file("/tmp/deep/a", "")])):
        assert Tree(entries)["/tmp"].mode == 0o1777
    assert configured(tmp_path)["/root"].mode == 0o700
    assert Tree(layout.skeleton())["/lib64"].link == "usr/lib64"


def test_state_records_packages_users_and_trust(tmp_path: Path) -> None:
    watcher = Package(
        "w", files={"/etc/w": b"w"}, control_files={"triggers": "interest-noawait /usr/w # why\n"}
    )
    tree = configured(tmp_path, watcher)
    status = {p["Package"]: p for p in Deb822.iter_paragraphs(tree.text("/var/lib/dpkg/status"))}
    assert set(status) == {"w", *(package.name for package in BASE)}
    assert status["w"]["Status"] == "install ok installed"
    assert status["w"]["Conffiles"].split() == ["/etc/w", hashlib.md5(b"w").hexdigest()]
    assert tree.text("/var/lib/dpkg/triggers/File") == "/usr/w w/noawait\n"
    assert tree.text("/var/lib/dpkg/triggers/update-ca-certificates") == "ca-certificates\n"
    assert "\n_apt:x:42:" in tree.text("/etc/passwd")
    assert (tree["/etc/shadow"].mode, tree["/etc/shadow"].gid) == (0o640, 42)
    assert tree.text("/etc/shells") == "/bin/dash\n/usr/bin/dash\n"
    assert tree["/etc/ssl/certs/ca-certificates.crt"].read() == pem(certificate(b"Fixture Root"))


def test_the_highest_alternative_wins(tmp_path: Path) -> None:
    script = "update-alternatives --install /bin/awk awk /bin/gawk 10 --slave /bin/nawk nawk /bin/gawk"
    tree = configured(tmp_path, Package("gawk", control_files={"postinst": script}))
    assert tree["/usr/bin/nawk"].link == "/etc/alternatives/nawk"
    assert tree["/etc/alternatives/awk"].link == "/bin/gawk"
    assert tree.text("/var/lib/dpkg/alternatives/awk") == (
        "auto\n/bin/awk\nnawk\n/bin/nawk\n\n/bin/gawk\n10\n/bin/gawk\n/usr/bin/mawk\n5\n\n\n"
    )


def test_the_loader_finds_libraries_by_soname_and_ours_first(tmp_path: Path) -> None:
    files: dict[str, bytes | Link] = {
        f"{LIB}/libz.so.1.2": library("libz.so.1"),
        f"{LIB}/libz.so": Link("libz.so.1.2"),
        f"{LIB}/libscript.so": b"GROUP ( libz.so.1 )",
        f"{LIB}/libarm.so.1": library("libarm.so.1", machine=183),
        f"{LIB}/libloop.so": Link("libloop.so"),
        f"{LIB}/private/libhidden.so.1": library("libhidden.so.1"),
    }
    tree = configured(tmp_path, Package("z", files=files), first=["/opt/first/libstdc++.so.6"])
    cache = tree["/etc/ld.so.cache"].read()
    assert cache[48 + 24 * cache[20] :].decode().replace("/lib/x86_64-linux-gnu/", "").split("\0") == [
        *(
            "libz.so.1",
            "libz.so",
            "/opt/first/libstdc++.so.6",
            "libstdc++.so.6",
            "libgomp.so.1",
            "libc.so.6",
            "",
        )
    ]
    assert tree[f"{LIB}/libz.so.1"].link == "libz.so.1.2"
    assert tree.text("/etc/ld.so.conf.d/00-tpuenv.conf") == "/opt/first\n"


def test_state_ignores_the_order_of_packages(tmp_path: Path) -> None:
    def digests(debs: list[Path]) -> tuple[str, str]:
        writer = LayerWriter(io.BytesIO())
        writer.add_all(configure.state(debs, []))
        return writer.finish()

    debs = [package.write(tmp_path) for package in BASE]
    assert digests(debs) == digests(debs[::-1])


def test_state_needs_the_list_of_users() -> None:
    with pytest.raises(FaultError, match=r"passwd\.master"):
        list(configure.state([], []))


CONTROL = tar({"/control": Package("a").control.encode()})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "not a sound Debian package"),
        (ar({"control.tar.xz": CONTROL}), "no data.tar"),
        (ar({"control.tar.xz": tar({"/control": b"Package: ../a\n"})}), "no valid Package"),
        (
            ar({"control.tar.xz": CONTROL, "data.tar.xz": tar({"/a": os.urandom(99_999)})[:50_000]}),
            "not a sound",
        ),
        (ar({"control.tar.xz": CONTROL, "data.tar.xz": tar({"/../a": b""})}), "unsafe path"),
    ],
    ids=["empty", "no-data", "name", "cut", "path"],
)
def test_a_damaged_package_is_a_fault(tmp_path: Path, data: bytes, message: str) -> None:
    (path := tmp_path / "a.deb").write_bytes(data)
    with pytest.raises(FaultError, match=message):
        Tree(unpack.payload(path))


def test_what_is_held_in_memory_is_bounded(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(archive, "MAX_READ", 10)
    with pytest.raises(FaultError, match="too large"):
        unpack.payload(Package("a").write(tmp_path))


SOUND = Package("a", files={"/a": b"content"}).deb


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(position=st.integers(0, len(SOUND) - 1), byte=st.binary(max_size=1))
def test_damage_anywhere_is_harmless_or_a_fault(
    tmp_path_factory: pytest.TempPathFactory, position: int, byte: bytes
) -> None:
    path = tmp_path_factory.getbasetemp() / "damaged.deb"
    path.write_bytes(SOUND[:position] + byte + SOUND[position + 1 :])
    try:
        assert Tree(unpack.payload(path)).text("/a") == "content"
    except FaultError as error:
        assert "not a sound Debian package" in error.message
