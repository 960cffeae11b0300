"""The pinned Debian packages, built into layers and run in Docker, against Debian's own tools."""

import io
import json
import os
import secrets
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import docker
import pytest

from tpuenv._internal.archive.entries import Entry, symlink
from tpuenv._internal.cache.directory import Cache
from tpuenv._internal.debian import configure, layout, scripts, unpack
from tpuenv._internal.debian.pinning import add_packages
from tpuenv._internal.model.manifest import Deb
from tpuenv._internal.model.os_pins import read
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.network.settings import Settings
from tpuenv._internal.oci.layer import LayerWriter

pytestmark = pytest.mark.integration
PINS = read(Path(__file__).parents[2] / "lockfiles" / "os.json")
FIRST = "/opt/tpuenv/lib/loader/libstdc++.so.6"
SAME_CACHE = """
ldconfig -p | grep -v '^Cache generated' > /tmp/ours
ldconfig
ldconfig -p | grep -v '^Cache generated' | diff /tmp/ours -
"""


@pytest.fixture(scope="module")
def store(tmp_path_factory: pytest.TempPathFactory) -> Store:
    return Store(Cache(tmp_path_factory.mktemp("cache")), Settings(index_only=True))


def add(archive: tarfile.TarFile, name: str, data: bytes) -> None:
    info = tarfile.TarInfo(name)
    info.size = len(data)
    archive.addfile(info, io.BytesIO(data))


@contextmanager
def loaded(store: Store, pins: Sequence[Deb]) -> Iterator[str]:
    def files(layer: str) -> Iterator[Entry]:
        return chain.from_iterable(unpack.payload(store.fetch(pin)) for pin in pins if pin.layer == layer)

    store.fetch_all(pins)
    layers: list[Iterable[Entry]] = [
        chain(layout.skeleton(), files("os")),
        chain(files("system"), [symlink(FIRST, "/usr/lib/x86_64-linux-gnu/libstdc++.so.6")]),
        configure.state([store.fetch(pin) for pin in pins], [FIRST]),
    ]
    tag, stream, digests = f"tpuenv-test-os:{secrets.token_hex(6)}", io.BytesIO(), []
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for number, entries in enumerate(layers):
            writer = LayerWriter(blob := io.BytesIO())
            writer.add_all(entries)
            digests.append(writer.finish()[1])
            add(archive, str(number), blob.getvalue())
        config = {"architecture": "amd64", "os": "linux", "rootfs": {"type": "layers", "diff_ids": digests}}
        add(archive, "config", json.dumps({**config, "config": {"Labels": {"tag": tag}}}).encode())
        manifest = [{"Config": "config", "RepoTags": [tag], "Layers": ["0", "1", "2"]}]
        add(archive, "manifest.json", json.dumps(manifest).encode())
    client = docker.from_env()
    client.images.load(stream.getvalue())
    try:
        yield tag
    finally:
        client.images.remove(tag)


@pytest.fixture(scope="module")
def base(store: Store) -> Iterator[str]:
    with loaded(store, PINS.base) as tag:
        yield tag


def shell(image: str, script: str, network: str = "none") -> str:
    """Standard output of a script that must succeed."""
    proxies = {name: os.environ[name] for name in ("http_proxy", "no_proxy") if name in os.environ}
    container = docker.from_env().containers.run(
        image,
        ["bash", "-euo", "pipefail", "-c", script],
        environment={"DEBIAN_FRONTEND": "noninteractive", **proxies},
        network_mode=network,
        detach=True,
    )
    try:
        assert container.wait(timeout=300)["StatusCode"] == 0, container.logs().decode()
        return container.logs(stderr=False).decode()
    finally:
        container.remove(force=True)


def test_dpkg_and_apt_find_nothing_amiss(base: str) -> None:
    assert shell(base, "exec 2>&1; dpkg --audit; dpkg --verify; apt-get -qq check") == ""
    assert shell(base, "dpkg-query -Wf '${Package}=${Version} '").split() == [
        f"{pin.name}={pin.version}" for pin in PINS.base
    ]


def test_users_modes_and_alternatives(base: str) -> None:
    script = """
    pwck -rq; grpck -r; useradd -m ada; echo ada:secret | chpasswd; su - ada -c whoami
    stat -c %a /tmp /var/tmp /root /etc/shadow
    echo one two | awk '{ print $2 }'; which which; date +%Z
    update-alternatives --query pager 2>&1 | grep -E 'Value|warning'
    """
    assert shell(base, script).splitlines() == [
        *("ada", "1777", "1777", "700", "640"),
        *("two", "/usr/bin/which", "UTC", "Value: /bin/more"),
    ]


def test_the_loader_cache_is_ldconfigs_and_prefers_our_libraries(base: str) -> None:
    used = "ldd /usr/bin/apt-get | awk '/libstdc/ { print $3 }'"
    assert shell(base, f"{used}\n{SAME_CACHE}\n{used}").split() == [FIRST, FIRST]


def test_debians_own_tools_make_the_same_trust_store_and_pam_rules(base: str) -> None:
    script = """
    show() {
        md5sum /etc/ssl/certs/ca-certificates.crt; find /etc/ssl/certs -type l -printf '%f %l\n' | sort
        cat /etc/pam.d/common-* /var/lib/pam/[ap]* /var/lib/pam/session* | sed 's/ *$//'
    }
    show > /tmp/ours
    rm /etc/pam.d/common-* /var/lib/pam/*
    { update-ca-certificates --fresh; pam-auth-update --force --package; } >&2
    show | diff /tmp/ours -
    ls /etc/ssl/certs/*.0 | wc -l
    """
    assert int(shell(base, script)) > 100


def test_apt_installs_and_reinstalls_on_top(base: str) -> None:
    script = """
    {
        apt-get update --error-on=any
        apt-get install -y --no-install-recommends git
        apt-get install -y --reinstall libc6 ca-certificates libpam-runtime dash
        git init /tmp/repository
    } >&2
    dpkg --audit; find /etc -name '*.dpkg-*'
    git -C /tmp/repository rev-parse --is-inside-work-tree; su nobody -s /bin/sh -c whoami
    """
    assert shell(base, script, "host").split() == ["true", "nobody"]


def test_system_packages_work(store: Store) -> None:
    pins = add_packages(store, PINS.base, ["git", "less", "libblas3", "zlib1g-dev"])
    script = f"""
    exec 2>&1; dpkg --audit; dpkg --verify; apt-get -qq check
    git -c init.defaultBranch=main init -q /tmp/repository; git -C /tmp/repository branch --show-current
    LD_PRELOAD=libblas.so.3 /bin/true; readlink -f /usr/bin/pager; stat -c %a /tmp
    {SAME_CACHE}
    """
    with loaded(store, pins) as image:
        assert shell(image, script).split() == ["main", "/usr/bin/less", "1777"]
    skipped = scripts.skipped_scripts([store.fetch(pin) for pin in pins if pin.layer == "system"])
    assert {"git", "less", "libblas3", "zlib1g-dev"} & set(skipped) == {"git"}
