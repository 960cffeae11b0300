"""For generated projects, a lock has the very packages that the real `uv sync` installs.

`PROJECTS=40` makes it a longer run.
"""

import os
import random
import shutil
from pathlib import Path

import pytest
import tomli_w
from fixtures import packages
from fixtures.projects import uv, write
from fixtures.server import serve
from fixtures.world import locked, read_lock, tpuenv

NAMES = ["pa", "pb", "pc", "pd", "pe", "pf"]
MARKERS = ["", "", "", "; os_name == 'nt'", "; sys_platform == 'linux'", "; python_version < '3.10'"]
OPTIONS = [
    *("", "--extra one", "--all-extras", "--no-dev", "--group lint", "--only-group lint"),
    *("--all-extras --no-extra one --all-groups", "--package member", "--all-packages"),
]
SEEDS = range(int(os.environ.get("PROJECTS", "2")))


def publish(chance, mirror, private, is_mirror):
    """Gives the names that the private index has packages of its own for. Those have the major version 1."""
    own = chance.sample(NAMES, 2)
    for number, name in enumerate(NAMES):
        needs = [other + chance.choice(MARKERS) for other in NAMES[number + 1 :] if chance.random() < 0.3]
        for version in ("2.0", "2.1"):
            built = packages.wheel(name, version, needs)
            packages.publish(mirror.root, built)
            if is_mirror and name not in own:
                packages.publish(private.root, built)
        if name in own:
            packages.publish(private.root, packages.wheel(name, "1.0", needs))
    return own


def generate(chance, mirror, private):
    def lines():
        return [
            name + chance.choice(["", "<2.1"]) + chance.choice(MARKERS) for name in chance.sample(NAMES, 2)
        ]

    kind = chance.choice(["first", "default", "index-url", "extra-index-url", "explicit", "flat"])
    own, url = publish(chance, mirror, private, kind in ("default", "index-url")), f"{private.url}/simple"
    links = "".join(
        f'<a href="files/{x.name}">{x.name}</a>' for x in sorted((private.root / "files").iterdir())
    )
    write({private.root / "links.html": links})
    settings = {
        "first": {"index": [{"url": url}]},
        "default": {"index": [{"url": url, "default": True}]},
        "index-url": {"index-url": url},
        "extra-index-url": {"extra-index-url": [url]},
        "explicit": {"index": [{"name": "corp", "url": url, "explicit": True}]},
        "flat": {"index": [{"url": f"{private.url}/links.html", "format": "flat"}]},
    }[kind]
    about = {"version": "1", "requires-python": ">=3.9"}
    extras = {"one": [*lines(), "app[two]" + chance.choice(MARKERS)], "two": lines()}
    needs = [*lines(), "member[more]" + chance.choice(MARKERS)]
    tool = {"workspace": {"members": ["member"]}, "sources": {"member": {"workspace": True}}}
    member = {"name": "member", **about, "dependencies": lines(), "optional-dependencies": {"more": lines()}}
    groups = {"dev": lines(), "lint": [*lines(), {"include-group": "dev"}]}
    if kind == "explicit":
        for listed in (needs, member["dependencies"], groups["dev"]):
            listed.append(own[0])
        tool["sources"][own[0]] = {"index": "corp"}
    if kind != "explicit" and chance.random() < 0.5:
        write({"uv.toml": tomli_w.dumps(settings)})
    else:
        tool |= settings
    project = {"name": "app", **about, "dependencies": needs, "optional-dependencies": extras}
    write(
        {
            "pyproject.toml": tomli_w.dumps(
                {"project": project, "dependency-groups": groups, "tool": {"uv": tool}}
            )
        }
    )
    write({"member/pyproject.toml": tomli_w.dumps({"project": member, "tool": {"uv": {"package": False}}})})


def ours(given):
    shutil.rmtree("lockfiles/t", ignore_errors=True)
    Path("images/t.toml").unlink(missing_ok=True)
    tpuenv("new", "t", "--from=base", "-r", given)
    return {name: version for name, version in read_lock().versions.items() if name in NAMES}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_lock_has_what_uv_sync_installs(seed, mirror, tmp_path):
    chance = random.Random(seed)
    with serve(tmp_path / "private") as private:
        generate(chance, mirror, private)
        locked("six", name="base")
        options = chance.choice(OPTIONS)
        uv("sync", *options.split(), mirror=mirror)
        real = dict(
            x.name.removesuffix(".dist-info").split("-") for x in tmp_path.glob("uv/**/p?-*.dist-info")
        )
        write({"Dockerfile": f"FROM x\nWORKDIR /app\nCOPY . .\nRUN uv sync {options}"})
        assert real and ours("Dockerfile") == real
        # With no lock file, the versions may differ, since uv's meet every extra and group at once.
        Path("uv.lock").unlink()
        majors = {name: version[0] for name, version in ours("Dockerfile").items()}
        assert majors == {name: version[0] for name, version in real.items()}
