"""The formats that we read or write ourselves: install scripts, the loader's cache and certificates."""

import hashlib
import shlex
import struct
from itertools import pairwise
from pathlib import Path

import pytest
from fixtures.debian import BASE, OPTIONAL, certificate, der, library, pem
from hypothesis import given, settings
from hypothesis import strategies as st

from tpuenv._internal.archive.entries import file
from tpuenv._internal.debian import loader, scripts, trust
from tpuenv.errors import FaultError

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
INSTALL = "update-alternatives --quiet \\\n --install /bin/a a /bin/b 5"


def test_only_a_script_with_other_work_is_named(tmp_path: Path) -> None:
    assert scripts.skipped_scripts([package.write(tmp_path) for package in (*BASE, *OPTIONAL)]) == ["hello"]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f'set -e\nif [ "$1" = configure ]; then\n{INSTALL} # why\nfi', True),
        (f'case "$1" in\n configure|abort) {INSTALL} ;;\n *) echo "no (really)" >&2; exit 1;;\nesac', True),
        ('dpkg-maintscript-helper rm_conffile /etc/a -- "$@"', True),
        ("dpkg --compare-versions $2 lt 1 && update-alternatives --quiet --remove a /bin/a", True),
        ('echo "unknown argument \\`$1\'"', True),
        ("echo `adduser a`", False),
        ("dpkg --purge a", False),
        (f"{INSTALL} && adduser a", False),
        (f"{INSTALL} --slave /bin/c", False),
        (INSTALL.replace("/bin/b", "/bin/$b"), False),
        (INSTALL.replace("/bin/a", "a"), False),
        ("echo a > /etc/a", False),
        ('echo "$(adduser a)"', False),
        ("[ $# = 1 ] && adduser a", False),
        ("[ ${1#a} = 1 ] && adduser a", False),
        ("case $1 in\nconfigure) adduser a;;\nesac", False),
        ("echo 'unclosed", False),
    ],
)
def test_which_scripts_are_reproduced(body: str, expected: bool) -> None:
    assert scripts.reproduced(f"#!/bin/sh\n{body}\n") is expected


def test_another_language_is_not_read_as_shell() -> None:
    assert not scripts.reproduced("#!/usr/bin/perl\nexit 0;\n")


@seeded
@given(st.lists(st.lists(st.text("ab $'\"-/", min_size=1), max_size=3), max_size=3), st.text())
def test_commands_split_as_the_shell_quotes(arguments: list[list[str]], noise: str) -> None:
    commands = [["run", *words] for words in arguments]
    assert list(scripts.commands(" && ".join(map(shlex.join, commands)))) == commands
    assert all(scripts.commands(noise))


def rows(cache: bytes) -> list[tuple[str, str]]:
    def text(offset: int) -> str:
        return cache[offset : cache.index(0, offset)].decode()

    count, size = struct.unpack_from("<II", cache, 20)
    assert len(cache) == 48 + 24 * count + size
    return [(text(key), text(path)) for key, path in struct.iter_unpack("<4xII12x", cache[48:][: 24 * count])]


@seeded
@given(st.lists(st.tuples(st.sampled_from(["a", "B", "a-b", "a_b"]), st.integers(0, 120))))
def test_the_cache_is_in_the_order_of_the_loaders_search(libraries: list[tuple[str, int]]) -> None:
    known = {f"/{n:03}/lib{name}.so.{v}": (f"{name}.so", v, -n) for n, (name, v) in enumerate(libraries)}
    found = rows(loader.cache(list(known)))
    assert sorted(path for _, path in found) == list(known)
    assert all(path.endswith(f"/{key}") for key, path in found)
    assert all(known[a] > known[b] for (_, a), (_, b) in pairwise(found))


@settings(seeded, max_examples=200)
@given(st.integers(0, len(library("liba.so.1")) - 1), st.binary(max_size=1))
def test_a_damaged_library_is_named_or_passed_over(position: int, byte: bytes) -> None:
    sound = library("liba.so.1")
    assert loader.soname(file("/lib/liba.so", sound)) == "liba.so.1"
    found = loader.soname(file("/lib/liba.so", sound[:position] + byte + sound[position + 1 :]))
    assert found == "" or position >= 4 or byte == sound[position : position + 1]


def test_a_digit_sorts_after_a_letter() -> None:
    assert [key for key, _ in rows(loader.cache(["/libz.so", "/lib2.so"]))] == ["lib2.so", "libz.so"]


@seeded
@given(st.lists(st.text("abcXYZ", min_size=1, max_size=40), min_size=1, max_size=4))
def test_a_subjects_hash_ignores_case_spacing_and_encoding(words: list[str]) -> None:
    plain, loud = " ".join(words).lower().encode(), f" {'  '.join(words)} "
    hashes = {
        trust.subject_hash(certificate(plain)),
        trust.subject_hash(certificate(loud.encode(), 0x13)),
        trust.subject_hash(certificate(loud.encode("utf-16-be"), 0x1E)),
    }
    assert len(hashes) == 1
    assert trust.subject_hash(certificate(plain + b"x")) not in hashes


def test_certificates_with_one_subject_are_numbered() -> None:
    sources = {
        f"/usr/share/ca-certificates/{name}.crt": pem(certificate(b"Root", serial=serial))
        for name, serial in (("a (1)", 1), ("b", 1), ("c", 2))
    }
    name = der(0x31, der(0x30, der(6, b"\x55\4\3") + der(0x0C, b"root")))
    stem = f"/etc/ssl/certs/{int.from_bytes(hashlib.sha1(name).digest()[:4], 'little'):08x}"
    links = {entry.path: entry.link for entry in trust.entries(sources) if entry.path.startswith(stem)}
    assert links == {f"{stem}.0": "a_=1=.pem", f"{stem}.1": "c.pem"}


@seeded
@given(st.integers(0, len(certificate(b"Root")) - 1))
def test_a_cut_certificate_is_a_fault(size: int) -> None:
    with pytest.raises(FaultError, match="not a certificate"):
        list(trust.entries({"/usr/share/ca-certificates/a.crt": pem(certificate(b"Root")[:size])}))
