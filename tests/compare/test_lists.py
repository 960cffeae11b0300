"""Two lists that differ are never called the same."""

from pathlib import Path

import pytest
from fixtures.world import tpuenv

from tpuenv._internal.logs.versions import MAX_PACKAGES

pytestmark = pytest.mark.usefixtures("folder")


def changes(first, second):
    Path("a.txt").write_text(first)
    Path("b.txt").write_text(second)
    return [tuple(row.values())[:3] for row in tpuenv("diff", "a.txt", "b.txt", "--json").json["changes"]]


@pytest.mark.parametrize(
    "form",
    ["{}=={}\n", "{}   {}\n", "Name: {}\nVersion: {}\n", "{} {} h0 main\n", '{{"message": "{} {}"}}\n'],
)
def test_names_that_differ_only_in_their_digits(form):
    alike = "".join(form.format(f"pkg{number}", "1.0") for number in range(40))
    assert changes(alike + form.format("pkg99", "1.0"), alike + form.format("pkg99", "2.0")) == [
        ("pkg99", "1.0", "2.0")
    ]


@pytest.mark.parametrize("form", ["six==1.0\n{}=={}\n", "Package Version\n--- ---\nsix 1.0\n{} {}\n"])
@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("3to2", "1.0", "1.1"),
        ("a", "1!1.0", "1!2.0"),
        ("a", "1.2.3.4.5.6", "1.2.3.4.5.7"),
        ("a", "20240319120000", "20240320120000"),
        ("a", "1.0+cpu", "1.0+cu121"),
        ("a", "0.23ubuntu1", "0.23ubuntu2"),
        ("pip-uninstall", "1.0", "2.0"),
        ("step", "1.0", "2.0"),
    ],
)
def test_any_name_and_any_version(form, name, old, new):
    assert changes(form.format(name, old), form.format(name, new)) == [(name, old, new)]


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("a @ git+https://me:s3cret@x.test/a@{}", "@ git+https://x.test/a@{}"),
        ("-e git+https://x.test/a@{}#egg=a", "@ git+https://x.test/a@{}"),
        ("a>=1.{}", ">=1.{}"),
    ],
)
def test_an_address_or_a_range_stands_for_the_version(line, shown):
    assert changes(line.format(1), line.format(2)) == [("a", shown.format(1), shown.format(2))]


def test_new_names_what_it_leaves_out():
    Path("a.txt").write_text("six==1.0\nown @ git+https://x.test/own@1")
    assert "left out: own." in tpuenv("new", "t", "--from=colab", "--freeze=a.txt", "--no-lock", "--json").out


def test_a_list_past_the_limit_is_refused():
    Path("a.txt").write_text("".join(f"p{number}==1\n" for number in range(MAX_PACKAGES)))
    assert "packages or more" in tpuenv("diff", "a.txt", "colab", status=2).err
