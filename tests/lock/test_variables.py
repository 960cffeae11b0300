"""The value of a variable is used, and never written down or shown."""

import json
import os
import shutil
import tempfile
from pathlib import Path
from unittest.mock import patch
from urllib.parse import urljoin

import pytest
from fixtures import packages, sources
from fixtures.server import serve
from fixtures.world import SITE, image_files, locked, read_lock, tpuenv, write_target
from hypothesis import given, settings
from hypothesis import strategies as st

from tpuenv._internal.cache.directory import Cache
from tpuenv._internal.requirements import reading
from tpuenv._internal.utils import logins, variables
from tpuenv.errors import InputError

VALUE = "marmalade"
WHEEL = "inner-1.0-py3-none-any.whl"
NAMES = st.sampled_from(["TOKEN", "X", "my_var", "VERSION", "DIR"])
LINES = [
    'inner[extra]==1.0; python_version > "3"',
    f"inner @ https://a.test/team/{WHEEL}?v=1#sha256=00",
    "git+https://a.test/team/inner.git@v1#egg=inner&subdirectory=lib",
    "--extra-index-url https://a.test/team/simple",
    "-f https://a.test/links.html?v=1",
    f"./wheels/{WHEEL}",
    "-r more.txt",
]
FILES = {
    "requirements.txt": lambda line: f"six\n{line}",
    "Dockerfile": lambda line: f"FROM python:3.12\nRUN pip install six {quoted(line)}",
    "setup.sh": lambda line: f"pip install six {quoted(line)}",
    "environment.yml": lambda line: f"dependencies:\n- pip:\n  - six\n  - {json.dumps(line)}",
    "a.ipynb": lambda line: json.dumps(
        {"cells": [{"cell_type": "code", "source": f"!pip install six {quoted(line)}"}]}
    ),
}


def quoted(line):
    return line if line.startswith("-") else f"'{line}'"


def read(name, text):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_text(text)
        return reading.read([Path(folder, name)], (), None, Path(folder))


@settings(max_examples=200)
@given(st.sampled_from(sorted(FILES)), st.sampled_from(LINES), st.integers(0, 70), st.integers(0, 9), NAMES)
def test_no_reader_takes_a_value_wherever_the_variable_stands(kind, line, start, length, name):
    line = f"{line[:start]}${{{name}}}{line[start + length :]}"
    with patch.dict(os.environ, {name: VALUE}):
        assert VALUE not in repr(read(kind, FILES[kind](line)))


@pytest.mark.parametrize(
    "line",
    [
        *(
            "inner==${X}",
            "${X}",
            "inner[${X}]",
            "-r ${X}",
            "-e ./${X}",
            "inner @ ${X}",
            "-i http://a.test:${X}",
        ),
        "inner @ git+https://a.test/inner@${X}",
        "inner @ git+https://a.test/inner#subdirectory=${X}",
        "https://a.test/inner-${X}-py3-none-any.whl",
    ],
)
def test_a_variable_is_refused_where_the_lock_needs_its_value(line):
    (refusal,) = read("requirements.txt", f"six\n{line}").refusals
    assert "a variable can" in refusal.reason.lower()
    assert refusal.instead == ("inner" if "==" in line else "")


@pytest.mark.parametrize(("name", "value"), [("TOKEN", VALUE), ("X", "0a1b2c3d" * 5)])
def test_a_secret_that_the_file_itself_sets_keeps_its_name(name, value):
    commit = "0a1b2c3d" * 5
    line = f'pip install -i https://a.test/${name}/$TEAM "inner @ git+https://a.test/inner@$COMMIT"'
    line += " https://a.test/archive/$COMMIT.zip"
    for kind, text in {
        "Dockerfile": f"FROM a\nARG {name}={value} TEAM=ml COMMIT={commit}\nRUN {line}",
        "a.sh": f"TEAM=ml; COMMIT={commit}\n" + line.replace(f"${name}", f"${{{name}:-{value}}}"),
    }.items():
        declared = read(kind, text)
        assert declared.indexes == [f"https://a.test/${{{name}}}/ml"]
        assert [commit in line.requirement.url for line in declared.lines] == [True, True]


@settings(max_examples=200)
@given(
    st.sampled_from(
        [
            ("https://a.test/${X}/simple", "{}"),
            ("https://a.test/team-${X}/simple", "{}"),
            ("https://${X}/simple", "{}.test:8443"),
            ("https://a.test/links?t=${X}", "{}"),
            ("https://a.test/${X}", "{}/simple/"),
            ("${X}", "https://a.test/{}/simple/"),
            ("${X}/simple", "https://ada:{}@a.test"),
        ]
    ),
    st.text("mnqz079", min_size=8, max_size=20),
    st.sampled_from(["", "../../files/", "/", "/get/{}/", "https://cdn.test/", "https://cdn.test/{}/"]),
    st.sampled_from(["", "?t={}"]),
)
def test_a_files_address_is_stored_without_the_value_or_is_refused(index, secret, folder, query):
    address, value = index
    with patch.dict(os.environ, {"X": value.format(secret)}):
        page = logins.split(variables.filled(address))[0].rstrip("/") + "/inner/"
        url = urljoin(page, (folder + WHEEL + query).format(secret, secret))
        assert secret not in logins.redact(f"{url}: HTTP 500")
        try:
            stored = variables.as_stored(url, address)
        except InputError as error:
            assert value != "{}" and "{}" in folder + query and secret not in error.message
        else:
            assert secret not in stored
            again = logins.split(variables.filled(stored))[0]
            assert os.path.normpath(again) == os.path.normpath(url)


@pytest.fixture
def private(mirror, tmp_path, monkeypatch):
    """A server that has everything below a folder which only the variable names."""
    root = tmp_path / "private" / VALUE
    packages.publish(root, packages.wheel("inner", "1.0"))
    (root / "links.html").write_text(f'<a href="files/{WHEEL}">{WHEEL}</a>')
    sources.publish_backend(mirror.root)
    sources.commit(root / "repository", sources.project("inner"))
    monkeypatch.setenv("PART", VALUE)
    locked("six", name="base")
    with serve(root.parent) as server:
        yield server


def files_with_value():
    found = [path for top in (Path(), Cache().root) for path in top.rglob("*") if path.is_file()]
    return [path for path in found if VALUE in str(path) or VALUE.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    "lines",
    [
        "--extra-index-url URL/${PART}/simple\ninner",
        "-f URL/${PART}/links.html\ninner",
        f"URL/${{PART}}/files/{WHEEL}",
        "inner @ git+URL/${PART}/repository/.git",
    ],
)
def test_the_name_is_stored_and_the_value_is_read_when_it_is_needed(private, lines, monkeypatch):
    Path("r.txt").write_text(lines.replace("URL", private.url))
    ran = tpuenv("new", "t", "--from=base", "-r", "r.txt", "--copy", "--json")
    assert "${PART}" in Path("images/t.toml").read_text() and "${PART}" in repr(read_lock())
    assert VALUE not in ran.out + ran.err and not files_with_value()

    shutil.rmtree(Cache().root)
    monkeypatch.delenv("PART")
    tpuenv("lock", "t", "--check")
    assert "needs the variable PART" in tpuenv("build", "t", status=2).err
    monkeypatch.setenv("PART", "another-value")
    ran = tpuenv("build", "t", "--json", status=3)
    assert "${PART}" in ran.err and "another-value" not in ran.out + ran.err
    monkeypatch.setenv("PART", VALUE)
    tpuenv("build", "t", "--output", "out")
    assert any(path.startswith(f"{SITE}/inner") for path in image_files("out"))
    assert not files_with_value()


def test_an_index_cant_ask_for_a_variable(private, tmp_path):
    packages.publish(tmp_path / "private", packages.wheel("inner", "1.0"), url=f"/files/{WHEEL}?v=${{PART}}")
    locked("inner", more=f'extra-indexes = ["{private.url}/simple"]')
    assert "${PART}" not in repr(read_lock())


@pytest.mark.parametrize(("value", "said"), [("", "is empty"), ("a:b", "is not an address")])
def test_a_value_that_makes_no_address_is_refused(mirror, monkeypatch, value, said):
    monkeypatch.setenv("PART", value)
    write_target("t", "six", more='extra-indexes = ["https://${PART}/simple"]')
    assert said in tpuenv("lock", "t", status=2).err
