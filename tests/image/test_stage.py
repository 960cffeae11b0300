import importlib.util
import json
import marshal
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from fixtures import packages
from fixtures.world import SITE, image_files, locked, tpuenv, write_target

from tpuenv._internal.utils import files, places

pytestmark = pytest.mark.usefixtures("mirror")


def build(*flags, name="t"):
    return tpuenv("build", name, "--json", *flags).json


def start(**options):
    command = [sys.executable, "-m", "tpuenv", "build", "t", "--json"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def assert_sound():
    for area in ("files", "blobs"):
        assert all(files.file_hash(path) == path.name for path in places.cache().glob(f"{area}/*"))
    assert not list(places.cache().glob("tmp/*"))


def test_the_layout_is_a_whole_image():
    locked("jax", "torch_xla", more='[env]\nPJRT_DEVICE = "TPU"')
    before = Path("lockfiles/t/manifest.json").read_bytes()
    built, found = build("--output", "out"), image_files("out")
    assert all(files.file_hash(path) == path.name for path in Path("out/blobs/sha256").iterdir())
    assert json.loads(Path("out/index.json").read_text())["manifests"][0]["digest"] == built["digest"]
    assert built["size"] == sum(layer["size"] for layer in built["layers"])
    assert found[f"{SITE}/torch/__init__.py"] == b"CUDA = False\n"
    assert found[f"{SITE}/torch_xla/lib/libtpu.so"] == b"ELF 0.0.21"
    assert found[f"opt/tpuenv/lib/python{packages.PYTHON}/where.py"] == b"PREFIX = '/opt/tpuenv'\n"
    assert {
        "opt/tpuenv/bin/tpuenv-smoke",
        "opt/tpuenv/share/tpuenv/smoke/cli.py",
        "etc/passwd",
    } <= found.keys()
    assert json.loads(found["opt/tpuenv/share/tpuenv/image.json"])["named"] == ["jax", "torch-xla"]
    assert Path("lockfiles/t/manifest.json").read_bytes() == before


def test_bytecode_is_hashed_and_names_its_final_path(mirror):
    packages.publish(
        mirror.root, packages.wheel("mixed", "1", files={"good.py": "A = 1\n", "bad.py": "print 1"})
    )
    locked("mixed")
    build("--output", "out")
    found = image_files("out")
    data = found[importlib.util.cache_from_source(f"{SITE}/good.py")]
    assert data[:16] == importlib.util.MAGIC_NUMBER + b"\3\0\0\0" + importlib.util.source_hash(b"A = 1\n")
    assert marshal.loads(data[16:]).co_filename == f"/{SITE}/good.py"
    assert importlib.util.cache_from_source(f"{SITE}/bad.py") not in found


def test_one_moved_pin_changes_its_layer_and_the_description():
    locked("jax", "six==1.0")
    before = {layer["digest"] for layer in build()["layers"]}
    locked("jax", "six==2.0")
    changed = [layer for layer in build()["layers"] if layer["digest"] not in before]
    assert len(changed) == 2 and "six 2.0" in changed[0]["packages"] and changed[1]["name"] == "tpuenv"


def test_a_warm_cache_needs_no_network_and_a_cold_one_says_so(mirror):
    locked("six")
    assert "--offline" in tpuenv("build", "t", "--offline", status=3).err
    digest = build()["digest"]
    mirror.requests.clear()
    for blob in places.cache().glob("blobs/*"):
        blob.write_bytes(b"cut short")
    assert build("--offline")["digest"] == digest
    assert mirror.requests == []
    assert_sound()


def test_a_layer_that_rotted_in_the_cache_never_leaves_it():
    locked("six")
    built = build()
    blob = places.cache() / "blobs" / built["layers"][0]["digest"][7:]
    blob.write_bytes(blob.read_bytes()[::-1])
    assert "damaged" in tpuenv("build", "t", "--output", "out").err
    assert build("--output", "out")["digest"] == built["digest"]
    assert_sound()


def test_two_builds_at_once_agree_and_download_each_file_once(mirror):
    locked("jax")
    mirror.requests.clear()
    first, second = (json.loads(child.communicate()[0]) for child in [start(), start()])
    assert first["digest"] == second["digest"]
    # Each build asks for one byte of libtpu, to learn whether it is refused.
    whole = [path for path, headers in mirror.requests if headers.get("Range") != "bytes=0-0"]
    fetched = [path for path in whole if path.endswith(".whl")]
    assert len(fetched) == len(set(fetched)) > 0
    assert_sound()


def test_layers_are_built_while_a_download_is_still_coming(mirror):
    locked("six")
    built_meanwhile = []

    def wait_for_a_layer(_):
        for _ in range(600):
            built_meanwhile.extend(places.cache().glob("blobs/*"))
            if built_meanwhile:
                break
            time.sleep(0.05)
        return "cut"

    mirror.faults["/files/six-2.0-py3-none-any.whl"] = [wait_for_a_layer]
    build()
    assert built_meanwhile
    assert_sound()


def test_a_wrong_hash_stops_the_build_and_spoils_nothing(mirror):
    locked("six")
    mirror.faults["/files/six-2.0-py3-none-any.whl"] = ["wrong"]
    assert "the lock says" in tpuenv("build", "t", status=3).err
    assert_sound()
    build()


def test_a_disk_that_takes_no_more(mirror):
    packages.publish(mirror.root, packages.wheel("heavy", "1", files={"blob": os.urandom(1 << 20)}))
    locked("heavy")
    child = start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 19, 1 << 19)))
    out, err = child.communicate()
    assert (
        child.returncode == 3
        and "TPUENV_CACHE" in json.loads(out)["error"]["hint"]
        and "Traceback" not in err
    )
    assert_sound()
    build()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_build(mirror, number):
    locked("six")
    started = threading.Event()

    def interrupt(_):
        started.wait()
        child.send_signal(number)
        return "cut"

    mirror.faults["/files/six-2.0-py3-none-any.whl"] = [interrupt]
    child = start(preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    started.set()
    out, err = child.communicate()
    assert child.returncode == 130 and json.loads(out)["ok"] is False and "Traceback" not in err
    assert_sound()
    build()


def test_a_package_that_cant_be_unpacked_is_named():
    lock = locked("six")
    Path("junk").write_bytes(b"not a zip")
    path = Path("lockfiles/t/manifest.json")
    path.write_text(path.read_text().replace(lock.wheels[-1].sha256, files.file_hash(Path("junk"))))
    Path("junk").rename(lock.wheels[-1].filename)
    assert (
        "six-2.0-py3-none-any.whl can't be unpacked"
        in tpuenv("build", "t", "--find-links", ".", status=1).err
    )


def test_a_skipped_install_script_is_named_on_every_build():
    locked(more='system-packages = ["hello"]')
    assert all("not run: hello" in tpuenv("build", "t").err for _ in range(2))


def test_a_lock_that_lacks_a_requirement_is_refused():
    locked("six")
    write_target("t", "six", "flax")
    assert "`requirements` changed" in tpuenv("build", "t", status=1).err


def test_output_adds_to_a_layout_and_spares_other_folders():
    locked("six")
    locked(name="u")
    for name in ("t", "u", "t"):
        build("--output", "out", name=name)
    assert len(json.loads(Path("out/index.json").read_text())["manifests"]) == 2
    assert "not an OCI layout" in tpuenv("build", "t", "--output", "images", status=2).err


def test_load_needs_an_engine_only_when_it_is_asked_for():
    locked("six")
    assert build()["tag"] is None
    assert "No Docker engine" in tpuenv("build", "t", "--load", status=3).err
