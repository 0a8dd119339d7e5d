import numpy as np
import pytest
import tensorflow as tf
from pictures import encoded, grey_press_profile, quadrants, reference_image, scene, turned_by_exif
from PIL import Image
from projects import derive_recipe

from tpuline.records.images.decoder import to_jpeg
from tpuline.records.tfrecord import frame
from tpuline.specs import ModelSpec, TrainSpec
from tpuline.specs.manifests import Records, Shard
from tpuline.trainers import input_pipeline
from tpuline.trainers.classifiers import inputs, preprocessing
from tpuline.trainers.images.decoder import decode_upright
from tpuline.trainers.workload import SINGLE_HOST, InputContext

decode = tf.function(decode_upright, input_signature=[tf.TensorSpec((), tf.string)])


def test_each_epoch_holds_every_example_once_in_a_new_order(made):
    def stream(seed, start, count):
        dataset = input_pipeline.for_training(
            made.records.folder, made.records.manifest, seed, start
        )
        return list(dataset.take(count).as_numpy_iterator())

    both = stream(0, 0, 48)
    first, second = ([example for _, example in half] for half in (both[:24], both[24:]))
    assert len(set(first)) == 24
    assert sorted(first) == sorted(second)
    assert first != second
    assert stream(0, 29, 19) == both[29:]
    assert stream(2**31 - 2, 0, 24) != both[:24]


@pytest.mark.parametrize("how", ["held", "by threads"])
def test_large_records_come_in_the_order_that_one_thread_gives(tmp_path, monkeypatch, how):
    """That is the order in which checkpoints of every release resume."""
    shards = []
    for number in range(11):
        content = b"".join(frame(b"%d-%d" % (number, n)) for n in range(3 + number))
        (tmp_path / str(number)).write_bytes(content)
        facts = {"examples": 3 + number, "size": len(content), "digest": ""}
        shards.append(Shard(name=str(number), split="train", **facts))
    records = Records(task="classification", key="", classes=(), examples={}, shards=tuple(shards))
    if how == "by threads":
        monkeypatch.setattr(input_pipeline, "_SHUFFLE_BYTES", 500)

    def stream(start, context):
        dataset = input_pipeline.for_training(tmp_path, records, 3, start, context)
        return list(dataset.take(200).as_numpy_iterator())

    cases = [(0, SINGLE_HOST), (131, SINGLE_HOST), (7, InputContext(1, 2))]
    expected = [stream(*case) for case in cases]
    monkeypatch.setattr(input_pipeline, "_LARGE_RECORD_BYTES", 0)
    assert [stream(*case) for case in cases] == expected


def test_the_last_batch_is_padded_and_masked(made):
    records, recipe = made.records, made.model.manifest.recipe
    batches = list(inputs.eval_batches(records.folder, records.manifest, "validation", recipe, 8))
    assert [pixels.shape for pixels, _, _ in batches] == [(8, 32, 32, 3)] * 2
    assert batches[1][2].numpy().tolist() == [True] * 5 + [False] * 3


def test_the_centre_view_matches_pillow():
    wide = Image.fromarray(np.concatenate([reference_image()] * 2, axis=1)[:, :260])
    recipe = derive_recipe(ModelSpec(image_size=56), TrainSpec(), 9)
    ours = preprocessing.eval_crop(tf.constant(encoded(wide, "PNG")), recipe).numpy()
    theirs = wide.crop((60, 10, 200, 150)).resize((56, 56), Image.Resampling.BICUBIC)
    assert np.abs(ours - np.asarray(theirs)).mean() < 0.6


def difference(content):
    """Between the export's reading of a raw file and its reading of the converted file."""
    raw, converted = (decode(c).numpy().astype(int) for c in (content, to_jpeg(content)))
    assert raw.shape == converted.shape
    return np.abs(raw - converted).mean()


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize("byte_order", "<>")
def test_the_graph_turns_a_photo_as_conversion_does(orientation, byte_order):
    exif = Image.Exif()
    exif.endian = byte_order
    exif.update({0x010F: "maker", 0x0112: orientation})
    assert difference(encoded(quadrants(), exif=exif, quality=98, subsampling=0)) < 1


def test_the_graph_lays_transparency_on_white_as_conversion_does():
    image = quadrants()
    image.putalpha(Image.linear_gradient("L").resize(image.size))
    assert difference(encoded(image, "PNG")) < 1


@pytest.mark.parametrize("kind", ["PNG", "GIF", "BMP"])
def test_the_graph_reads_opaque_formats(kind):
    assert difference(encoded(quadrants(), kind)) < 1


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P"])
def test_the_graph_reads_pngs_with_few_bits_or_channels(mode):
    image = quadrants().quantize(4) if mode == "P" else quadrants().convert(mode)
    assert difference(encoded(image, "PNG")) < 1


@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_graph_turns_a_png_as_conversion_does(orientation):
    assert difference(turned_by_exif("PNG", orientation)) < 1


@pytest.mark.parametrize("mode", ["L", "P", "RGBA"])
def test_the_graph_reads_a_bmps_palette(mode):
    assert difference(encoded(quadrants().convert(mode), "BMP")) < 1


@pytest.mark.parametrize("kind", ["GIF", "PNG"])
def test_the_graph_takes_an_animations_first_frame(kind):
    frames = {"save_all": True, "append_images": [quadrants().rotate(180)]}
    assert difference(encoded(quadrants(), kind, **frames)) < 1


def test_damaged_exif_is_read_alike_in_the_graph_and_in_conversion():
    whole = turned_by_exif("JPEG", quality=98, subsampling=0)
    start = whole.index(b"Exif")
    for at in range(start, start + 32):
        for value in (0, 1, 4, 255):
            assert difference(whole[:at] + bytes([value]) + whole[at + 1 :]) < 1, (at, value)


def test_neither_obeys_an_orientation_that_only_xmp_gives():
    content = encoded(quadrants(), xmp=b'<x tiff:Orientation="6"/>')
    assert (to_jpeg(content), decode(content).shape) == (content, (32, 48, 3))


def test_a_shrunk_record_and_its_raw_file_look_alike_to_the_network():
    recipe = derive_recipe(ModelSpec(image_size=56), TrainSpec(), 9)
    raw = encoded(scene(0, (1200, 900)), quality=95)
    ours, theirs = (
        preprocessing.eval_crop(tf.constant(c), recipe) for c in (raw, to_jpeg(raw, 256))
    )
    assert np.abs(ours - theirs).mean() < 1


REFUSED = {
    "empty": (b"", "not a JPEG, PNG"),
    "text": (b"text", "not a JPEG, PNG"),
    "tiff": (encoded(quadrants(), "TIFF"), "not a JPEG, PNG"),
    "webp": (encoded(quadrants(), "WEBP"), "use tpuline serve"),
    "avif": (encoded(quadrants(), "AVIF"), "not a JPEG, PNG"),
    "clear gif": (encoded(quadrants().quantize(4), "GIF", transparency=0, loop=0), "transparency"),
    "1-bit bmp": (encoded(quadrants().convert("1"), "BMP"), "below 8 bits"),
    "press": (encoded(quadrants().convert("CMYK"), icc_profile=grey_press_profile()), "CMYK"),
    "stray": (turned_by_exif("JPEG").replace(b"\xff\xe1", b"\x01\xff\xe1", 1), "stray bytes"),
    "cut": (b"\xff\xd8", "Invalid JPEG"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_the_graph_refuses_what_it_cannot_read_as_conversion_does(name):
    content, words = REFUSED[name]
    with pytest.raises(tf.errors.InvalidArgumentError, match=words):
        decode(content)


def test_the_graph_agrees_with_conversion_on_real_files(real_images):
    paths = [path for path in real_images if path.suffix not in (".tif", ".webp")]
    assert [path.name for path in paths if difference(path.read_bytes()) > 1] == []
