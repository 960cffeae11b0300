"""A secret is found however it is packed, and in whichever of the user's files or wheels it comes."""

import base64
import bz2
import gzip
import io
import json
import lzma
import pickle
import shutil
import tarfile
import tempfile
from pathlib import Path
from unittest.mock import patch

import pytest
import zstandard
from fixtures import packages
from fixtures.server import serve
from fixtures.world import SITE, image_files, locked, tpuenv, write_target
from hypothesis import given, settings
from hypothesis import strategies as st

from tpuenv._internal.archive import nested
from tpuenv._internal.cache.directory import Cache
from tpuenv._internal.context import key_files
from tpuenv._internal.utils import files

KEY = "-----BEGIN {}-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7\n".format("PRIVATE KEY")
RANDOM = "9f8e7d6c5b4a" * 3
SECRETS = [
    KEY,
    "hf_" + "aBcDeFgHiJkLmNoPq" * 2,
    "https://ada:s3cr3tW0rd@pypi.corp.test/simple",
    json.dumps({"type": "authorized_user", "refresh_token": "shapeless"}),
    base64.b64encode(json.dumps({"private_key": KEY}).encode()).decode(),
    json.dumps({"username": "ada", "key": RANDOM[:32]}),
    json.dumps({"auths": {"r.test": {"auth": RANDOM}}}),
    f'os.environ["WANDB_API_KEY"] = "{RANDOM}"',
    f"aws_secret_access_key = {RANDOM}",
    "connect(password='tr0ub4dor&3')",
]
HARMLESS = [
    "hf_" + "x" * 34,
    "token = tokenizer.convert_tokens_to_ids(word)",
    f'cache_key = "{RANDOM}"',
    f'"NextToken": "{RANDOM}"',
    'password = "your-password-1"',
    'API_KEY = os.environ["API_KEY"]',
]
SPELLINGS = [
    *(lambda text, name=name: text.encode(name) for name in ("utf-8", "utf-16", "utf-16-be", "utf-32")),
    lambda text: json.dumps(
        {"cells": [{"outputs": [{"text": text.replace("\n", "\n\x1b[0m", 1)}]}]}
    ).encode(),
    lambda text: pickle.dumps([bytes(range(256)), text]),
]


def tarred(data):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in (("first", b"nothing"), ("deep/caf\udce9", data)):
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


WRAPPERS = [
    *(gzip.compress, bz2.compress, zstandard.compress, tarred),
    lambda data: lzma.compress(data, preset=0),
    lambda data: tarred(b"") + tarred(data),
    lambda data: packages.zipped({"empty/": "", "a.dat": data}),
    lambda data: b"#!/usr/bin/env python\n" + packages.zipped({"__main__.py": data}),
]


def verdict_on(data):
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(data)
        verdict = key_files.examine(Path(file.name))
    return verdict.fault + "".join(verdict.members.values())


@settings(max_examples=200)
@given(
    st.sampled_from(SECRETS + HARMLESS),
    st.integers(0, 3000),
    st.sampled_from(SPELLINGS),
    st.lists(st.sampled_from(WRAPPERS), max_size=4),
)
def test_packing_neither_hides_a_secret_nor_makes_one_up(line, margin, spell, wrappers):
    data = spell(f"{'.' * margin}\n{line}\nmore")
    for wrap in wrappers:
        data = wrap(data)
    # With small pieces, a secret often lies across two.
    with patch.object(files, "CHUNK", 600):
        assert bool(verdict_on(data)) == (line in SECRETS)


@given(st.sampled_from(WRAPPERS), st.sampled_from(WRAPPERS), st.integers(0, 600), st.binary(max_size=4))
def test_a_damaged_archive_is_no_error(inner, outer, place, damage):
    data = outer(inner(b"nothing"))
    for damaged in (data[:place], data[:place] + damage + data[place + len(damage) :]):
        assert "holds" not in verdict_on(damaged)


def test_a_secret_is_found_far_into_a_file_and_before_a_cut():
    assert verdict_on(gzip.compress(bytes(17 << 20) + KEY.encode(), 1)) == "holds a private key"
    assert verdict_on(gzip.compress(KEY.encode())[:-8]) == "holds a private key"


def test_what_cant_be_searched_is_refused(monkeypatch):
    assert "is a 7z archive" in verdict_on(tarred(b"7z\xbc\xaf\x27\x1c"))
    data = b"nothing"
    for _ in range(nested.MAX_DEPTH + 1):
        data = gzip.compress(data)
    assert "is packed over" in verdict_on(data)
    monkeypatch.setattr(nested, "MAX_BYTES", 0)
    assert "unpacks to more" in verdict_on(gzip.compress(bytes(1 << 20)))
    monkeypatch.setattr(nested, "MAX_MEMBERS", 1)
    assert "unpacks to more" in verdict_on(tarred(b""))


def with_key(name="inner"):
    return packages.wheel(name, "1.0", files={f"{name}/__init__.py": "", f"{name}/data/notes.txt": KEY})


@pytest.fixture
def private(mirror, tmp_path):
    """A server of the user's, with a wheel that has a key in it. The project has a copy."""
    filename, data = with_key()
    packages.publish(tmp_path / "private", (filename, data))
    (tmp_path / "private/links.html").write_text(f'<a href="files/{filename}">{filename}</a>')
    Path(filename).write_bytes(data)
    with serve(tmp_path / "private") as server:
        yield server


@pytest.mark.parametrize(
    ("line", "key", "allowed"),
    [
        ("inner @ ./inner-1.0-py3-none-any.whl", "", "inner-1.0-py3-none-any.whl"),
        ("inner @ URL/files/inner-1.0-py3-none-any.whl", "", "Inner"),
        ("inner", 'extra-indexes = ["URL/simple"]', "inner/data/notes.txt"),
        ("inner", 'find-links = ["URL/links.html"]', "inner/data"),
    ],
)
def test_a_key_in_a_wheel_of_the_users_is_refused_until_it_is_allowed(private, line, key, allowed):
    line, key = line.replace("URL", private.url), key.replace("URL", private.url)
    write_target("t", line, more=f'{key}\nallow-secrets = ["inner/other", "."]')
    assert 'allow-secrets = ["inner/data/notes.txt"]' in tpuenv("lock", "t", status=2).err
    assert not Path("lockfiles/t").exists()
    assert "inner" in locked(line, more=f'{key}\nallow-secrets = ["{allowed}"]').versions


def test_a_file_that_is_allowed_in_the_project_is_allowed_in_its_wheel(private):
    line, more = "inner @ ./inner-1.0-py3-none-any.whl", 'allow-secrets = ["lib"]'
    Path("lib").mkdir()
    Path("lib/notes.txt").write_text("another file of that name")
    write_target("t", line, more=more)
    tpuenv("lock", "t", status=2)
    Path("lib/notes.txt").write_text(KEY)
    assert "inner" in locked(line, more=more).versions


def test_a_public_package_keeps_its_test_keys(mirror):
    packages.publish(mirror.root, with_key("public"))
    locked("public")
    tpuenv("build", "t", "--output", "out")
    assert image_files("out")[f"{SITE}/public/data/notes.txt"] == KEY.encode()


def test_a_stored_lock_is_checked_when_its_wheel_is_fetched(private):
    key = f'extra-indexes = ["{private.url}/simple"]'
    locked("inner", more=f'{key}\nallow-secrets = ["inner"]')
    write_target("t", "inner", more=key)
    for command in (("build", "t", "--output", "out"), ("install", "t", "--prefix", "out", "--no-kernel")):
        shutil.rmtree(Cache().root)
        assert "holds a private key" in tpuenv(*command, status=2).err
        assert not Path("out").exists()
    private.requests.clear()
    assert "holds a private key" in tpuenv("inspect", "t", status=2).err and not private.requests


def test_a_large_file_is_searched_once(mirror):
    Path("big.txt").write_text("nothing\n" * 10_000)
    with patch.object(key_files, "examine", wraps=key_files.examine) as examine:
        locked("six", more='[files]\n"/big" = "big.txt"')
        tpuenv("inspect", "t")
    assert examine.call_count == 1
