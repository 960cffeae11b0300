"""No published tag and no image of a layout gives way to another."""

import json
import threading

import pytest
from fixtures.images import publish, pushing, tiny
from fixtures.world import tpuenv

from tpuenv._internal.oci import layout
from tpuenv._internal.publish import stage
from tpuenv._internal.utils import files, parallel, ui
from tpuenv.errors import InputError, OutsideError

SECOND = {"/a": "second"}


@pytest.fixture
def place(registry):
    return f"{registry.host}/team/tpu"


@pytest.mark.parametrize(
    "tag",
    [
        "colab",
        "colab-no-tpu",
        "colab-20260101-0123456789ab",
        "colab-no-tpu-20260101-0123456789ab",
        "sha256-" + "0" * 64,
    ],
)
def test_the_tags_of_publish_are_refused_by_name(registry, place, tag):
    assert "kept for certified" in tpuenv("build", "colab", "--push", f"{place}:{tag}", status=2).err
    assert not registry.requests


@pytest.mark.parametrize("has_referrers", [False, True])
def test_a_certified_image_keeps_any_tag(registry, place, has_referrers):
    registry.has_referrers = has_referrers
    publish(other := tiny(name="other"), place)
    registry.manifests["stable"] = other.manifest
    before = dict(registry.manifests)
    for tag in ("other", "stable", stage.dated_tag(other)):
        with pytest.raises(InputError, match="certified image"):
            stage.push_uncertified(tiny(SECOND), pushing(place), tag)
    stage.push_uncertified(other, pushing(place), "stable")
    assert registry.manifests == before


def test_a_dated_tag_stays_when_its_certificate_is_gone(registry, place):
    publish(other := tiny(name="other"), place)
    del registry.manifests[other.digest.replace(":", "-")]
    with pytest.raises(InputError, match="certified image"):
        stage.push_uncertified(tiny(SECOND), pushing(place), stage.dated_tag(other))


def test_a_tag_that_is_published_during_the_upload_stays(registry, place):
    publish(other := tiny(name="other"), place)
    registry.fault = lambda method, _: method == "POST" and registry.manifests.update(dev=other.manifest)
    with pytest.raises(InputError, match="certified image"):
        stage.push_uncertified(tiny(SECOND), pushing(place), "dev")
    assert registry.manifests["dev"] == other.manifest


def test_ones_own_tag_moves_on_unless_it_is_a_certified_images_last(registry, place):
    first, second, third = tiny(), tiny(SECOND), tiny({"/a": "third"})
    stage.push_uncertified(third, pushing(place), "dev")
    stage.push_uncertified(first, pushing(place), "dev")
    publish(first, place)
    stage.push_uncertified(second, pushing(place), "dev")
    publish(second, place)
    del registry.manifests[stage.dated_tag(second)]
    with pytest.raises(InputError, match="certified image"):
        stage.push_uncertified(third, pushing(place), "dev")


def test_an_image_under_the_tag_of_attachments_stays(registry, place):
    image, other = tiny(), tiny(SECOND)
    registry.manifests[tag := image.digest.replace(":", "-")] = other.manifest
    with pytest.raises(OutsideError, match="names an image"):
        publish(image, place)
    assert registry.manifests[tag] == other.manifest


@pytest.mark.parametrize(
    "send", [publish, lambda image, place: stage.push_uncertified(image, pushing(place), "dev")]
)
def test_a_damaged_layer_is_not_blamed_on_the_registry(registry, place, send):
    image = tiny()
    (blob := image.blob(image.layers[0])).write_bytes(bytes(image.size))
    with pytest.raises(OutsideError, match="damaged") as caught:
        send(image, place)
    assert "again" in caught.value.hint and not blob.exists() and not registry.blobs


def names(folder):
    return sorted(
        row["annotations"]["org.opencontainers.image.ref.name"] for row in layout.check_folder(folder)
    )


def test_builds_at_once_into_one_layout_are_all_listed(tmp_path):
    images = [tiny({"/a": name}, name) for name in "abcdef"]
    start = threading.Barrier(len(images))
    parallel.each(lambda image: (start.wait(), layout.write(image, tmp_path / "out")), images, len(images))
    assert names(tmp_path / "out") == list("abcdef")
    assert json.loads((tmp_path / "out/oci-layout").read_text()) == {"imageLayoutVersion": "1.0.0"}


def test_a_layout_keeps_what_other_tools_wrote_and_is_repaired(tmp_path):
    image, folder = tiny(), tmp_path / "out"
    files.write(folder / "oci-layout", b'{"imageLayoutVersion": "1.0.0"}')
    files.write(folder / "index.json", b'{"schemaVersion": 2, "manifests": null, "annotations": {"a": "b"}}')
    files.write(blob := folder / "blobs" / image.layers[0].digest.replace(":", "/"), bytes(image.size))
    layout.write(image, folder)
    assert json.loads((folder / "index.json").read_text())["annotations"] == {"a": "b"}
    assert files.file_hash(blob) == blob.name
    with ui.directed_to(None) as warnings:
        layout.write(tiny(SECOND), folder)
    assert names(folder) == ["t"] and image.digest in warnings[0] and blob.exists()


@pytest.mark.parametrize("index", [b"", b"[]", b'{"manifests": [1]}', b'{"manifests": [{"annotations": 1}]}'])
def test_a_damaged_index_is_left_alone(tmp_path, index):
    files.write(tmp_path / "oci-layout", b"{}")
    files.write(tmp_path / "index.json", index)
    with pytest.raises(InputError, match="damaged"):
        layout.write(tiny(), tmp_path)
    assert (tmp_path / "index.json").read_bytes() == index
