"""Folders of pictures as people have them, and data files with more than one array."""

import json
import struct

import numpy as np
import onnx
import pytest
from helpers import build, normal, weights
from PIL import Image

from quantizer import (
    ConfigError,
    DataError,
    QuantizerWarning,
    calibrate,
    cli,
    compare,
    image_folder,
    quantize,
)
from quantizer.data.feeds import count_feeds, read_feeds
from quantizer.data.feeds.reading import for_model
from quantizer.io.loading import load_model

UNIT = {"mean": 0, "std": 1}
QUICK = {"effort": "fast", "progress": False}


def feeds_for(shape, data, kind="float", preprocessor=None):
    data = for_model(data, preprocessor)
    model = build(f"g ({kind}[{shape}] x) => ({kind}[{shape}] y) {{ y = Identity(x) }}")
    inputs = load_model(model).graph.inputs
    arrays = [feed["x"] for feed in read_feeds(data, inputs, None)]
    assert count_feeds(data, inputs, None) == len(arrays)
    return arrays


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "more").mkdir()
    Image.new("RGB", (50, 31), (255, 0, 0)).save(tmp_path / "a.PNG")
    Image.new("L", (9, 70), 51).save(tmp_path / "b.JPG")
    Image.new("RGBA", (16, 16), (0, 0, 255, 0)).save(tmp_path / "c.png")
    Image.fromarray(np.full((8, 8), 0x6666, np.uint16)).save(tmp_path / "d.png")
    Image.new("CMYK", (20, 20), (255, 0, 255, 0)).save(tmp_path / "more" / "e.jpeg")
    (tmp_path / "._a.PNG").write_text("a fork")
    return tmp_path


COLOURS = [(1, 0, 0), (0.2, 0.2, 0.2), (1, 1, 1), (0.4, 0.4, 0.4), (0, 1, 0)]


def test_every_kind_of_picture_is_read_as_a_viewer_shows_it(folder):
    arrays = np.concatenate(feeds_for("n,3,12,10", image_folder(folder, **UNIT)))
    assert arrays.shape == (5, 3, 12, 10)
    np.testing.assert_allclose(arrays.mean((2, 3)), COLOURS, atol=0.01)


def test_the_model_sets_layout_channels_batch_and_type(folder):
    last = feeds_for("2,8,8,3", image_folder(folder, channels="bgr"), "uint8")
    assert [array[:, 0, 0].tolist() for array in last][2] == [[0, 255, 0], [0, 0, 255]]
    assert feeds_for("1,8,8", image_folder(folder, **UNIT))[1].mean() == pytest.approx(
        0.2, abs=0.01
    )
    assert feeds_for("n,3,h,w", image_folder(folder, size=(6, 9), **UNIT))[0].shape == (1, 3, 6, 9)


def test_pixels_are_scaled_then_centred(folder):
    data = image_folder(folder, scale=1, mean=(55, 10, 20), std=10)
    assert feeds_for("n,3,4,4", data)[0][0, :, 0, 0].tolist() == [20, -1, -2]


def test_a_camera_s_rotation_is_undone(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # turn it clockwise, so that the left side is the top
    sideways = np.zeros((16, 32), np.uint8)
    sideways[:, :16] = 255
    Image.fromarray(sideways).save(tmp_path / "a.jpg", exif=exif)
    (upright,) = feeds_for("1,8,4", image_folder(tmp_path, **UNIT))
    np.testing.assert_allclose(upright[0, [0, -1]].mean(1), [1, 0], atol=0.02)


def test_bad_input_names_its_cause(folder):
    with pytest.raises(DataError, match="size="):
        feeds_for("n,3,h,w", image_folder(folder, **UNIT))
    with pytest.raises(DataError, match="mean has 2 values"):
        feeds_for("n,3,8,8", image_folder(folder, mean=(1, 2), scale=1))
    with pytest.raises(DataError, match="three or four axes"):
        feeds_for("n,64", image_folder(folder, **UNIT))
    with pytest.raises(ConfigError, match="std must be a positive number"):
        image_folder(folder, std=0)
    (folder / "cut.jpg").write_bytes((folder / "b.JPG").read_bytes()[:100])
    with pytest.raises(DataError, match=r"cut\.jpg"):
        feeds_for("n,3,8,8", image_folder(folder, **UNIT))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({}, "no normalization"),
        ({"mean": 0.5}, "without std"),
        ({"std": 0.5}, "without mean"),
        ({"mean": 127, "std": 58}, "needs scale"),
    ],
)
def test_the_normalization_is_never_guessed(folder, given, cause):
    with pytest.raises(DataError, match=rf"{cause}.*image_folder\(path, mean=0.5, std=0.5\)"):
        feeds_for("n,3,8,8", image_folder(folder, **given))


def test_an_integer_input_needs_none_if_it_holds_pixels(folder):
    assert feeds_for("n,3,8,8", folder, "uint8")[0].max() == 255
    assert feeds_for("n,3,8,8", image_folder(folder, mean=128), "int8")[0].max() == 127
    with pytest.raises(DataError, match="mean=128"):
        feeds_for("n,3,8,8", folder, "int8")


def test_every_entry_refuses_a_guess_and_takes_the_models_file(folder, tmp_path_factory, capsys):
    home = tmp_path_factory.mktemp("export")
    (home / "onnx").mkdir()
    text = "g (float[n,3,8,8] x) => (float[n,32,4,4] y) { y = Conv(x, w) }"
    onnx.save(build(text, w=weights(32, 3, 5, 5)), model := str(home / "onnx" / "m.onnx"))
    entries = [
        lambda: calibrate(model, None, [folder]),
        lambda: compare(model, model, folder),
        lambda: quantize(model, None, [normal(4, 3, 8, 8)], check_data=folder, **QUICK),
        lambda: quantize(model, None, image_folder(folder), **QUICK),
    ]
    for entry in entries:
        with pytest.raises(DataError, match="preprocessor_config"):
            entry()
    command = ["quantize", model, "--warmup", str(folder), "-o", str(home / "q"), "--effort=fast"]
    assert cli.main(command) == 1
    assert "--mean 0.5 --std 0.5" in capsys.readouterr().err
    (home / "preprocessor_config.json").write_text(json.dumps(HALVES), "utf-8-sig")
    *_, result = (entry() for entry in entries)
    assert compare(onnx.load(model), result, folder).batches == 5
    assert cli.main(command) == 0


HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}


@pytest.mark.parametrize(
    ("table", "given", "red", "size"),
    [
        (HALVES | {"size": 6}, {}, [1, -1, -1], (6, 6)),
        (HALVES | {"size": 6}, {"scale": 2}, [510, 0, 0], (6, 6)),
        (HALVES | {"do_normalize": False, "size": {"shortest_edge": 5}}, {}, [1, 0, 0], (5, 5)),
        ({"do_rescale": False, "size": {"height": 4, "width": 7}}, {}, [255, 0, 0], (4, 7)),
        (HALVES | {"rescale_factor": 0.1, "size": 8, "crop_size": 4}, {}, [50, -1, -1], (4, 4)),
        ({"do_rescale": True, "do_flip_channel_order": True}, {"size": 3}, [0, 0, 1], (3, 3)),
        (HALVES | {"image_mean": [0, 0, 1], "size": 3}, {"channels": "bgr"}, [-2, 0, 2], (3, 3)),
    ],
)
def test_the_models_file_is_followed(folder, table, given, red, size):
    (file := folder / ".config").write_text(json.dumps(table))
    first, *_ = feeds_for("n,3,h,w", image_folder(folder, **given), preprocessor=file)
    assert first.shape[2:] == size
    np.testing.assert_allclose(first[0, :, 0, 0], red, atol=1e-5)


@pytest.mark.parametrize(
    "text", ["{", "[]", "{}", '{"do_normalize": true}', '{"image_mean": "a", "image_std": 0}']
)
def test_a_file_that_does_not_say_is_named_unless_the_caller_does(folder, text):
    (file := folder / ".config").write_text(text)
    with pytest.raises(DataError, match=r"\.config"):
        feeds_for("n,3,8,8", folder, preprocessor=file)
    assert feeds_for("n,3,8,8", image_folder(folder, **UNIT), preprocessor=file)


def test_other_formats_and_depths_are_read(tmp_path):
    grey, black = Image.new("L", (16, 16), 102), Image.new("L", (16, 16))
    for suffix in ("tif", "ppm", "tga", "pcx", "ico"):
        grey.save(tmp_path / f"a.{suffix}")
    grey.save(tmp_path / "no suffix", "PNG")
    grey.convert("RGB").quantize().save(tmp_path / "palette.png")
    for name in ("frames.gif", "frames.tif"):
        grey.save(tmp_path / name, save_all=True, append_images=[black])
    for value in (np.uint16(0x6666), np.int32(102), np.float32(0.4)):
        Image.fromarray(np.full((8, 8), value)).save(tmp_path / f"{value.dtype}.tif")
    arrays = feeds_for("1,8,8", image_folder(tmp_path, **UNIT))
    np.testing.assert_allclose(np.mean(arrays, (1, 2, 3)), [0.4] * 12, atol=0.01)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_an_odd_exif_tag_does_not_keep_a_picture_from_turning(tmp_path, suffix):
    tags = struct.pack("<HHIIHHI4s", 274, 3, 1, 6, 282, 2, 3, b"72")  # the resolution as text
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    sideways = np.repeat(np.uint8([[255, 0]] * 16), 16, 1)
    Image.fromarray(sideways).save(tmp_path / f"a.{suffix}", exif=exif)
    (upright,) = feeds_for("1,8,4", image_folder(tmp_path, **UNIT))
    np.testing.assert_allclose(upright[0, [0, -1]].mean(1), [1, 0], atol=0.03)


def test_links_are_followed_once(folder, tmp_path_factory):
    top = tmp_path_factory.mktemp("top")
    for name, target in {"a": folder, "again": folder, "loop": top, "up": top.parent}.items():
        (top / name).symlink_to(target)
    (top / "gone").symlink_to("gone")
    with pytest.warns(QuantizerWarning, match="skipped: 'gone'"):
        assert len(feeds_for("n,3,8,8", top, "uint8")) == 5


def test_what_is_skipped_is_named_and_the_few_do_not_displace_the_many(folder):
    np.save(folder / "0.npy", np.zeros((1, 3, 8, 8), np.uint8))
    for name in ("model.h5", "photo.heic"):
        (folder / name).write_text("something else")
    with pytest.warns(QuantizerWarning, match="'0.npy', 'model.h5', 'photo.heic'"):
        assert len(feeds_for("n,3,8,8", folder, "uint8")) == 5
    for i in range(6):
        np.save(folder / f"{i}.npy", np.zeros((1, 3, 8, 8), np.uint8))
    with pytest.warns(QuantizerWarning, match="read as arrays.*'a.PNG'"):
        assert len(feeds_for("n,3,8,8", folder, "uint8")) == 6


def test_the_command_takes_pictures_and_a_tilde(folder, monkeypatch, capsys):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(folder))
    text = "g (float[n,3,8,8] x) => (float[n,32,4,4] y) { y = Conv(x, w) }"
    onnx.save(build(text, w=weights(32, 3, 5, 5)), folder / "m.onnx")
    flags = ["--mean", "0.5", "--std", "0.2", "0.3", "0.4", "--quiet"]
    arguments = ["~/m.onnx", "--warmup", "~", "-o", "~/q.onnx", "--set", "effort=fast"]
    assert cli.main(["quantize", *arguments, *flags]) == 0
    assert cli.main(["compare", "~/m.onnx", "~/q.onnx", "--data", "~", *flags]) == 0
    assert "Compared on 5 batches" in capsys.readouterr().out


def test_a_text_that_names_a_folder_stays_a_text(folder, monkeypatch):
    monkeypatch.chdir(folder)
    assert [array.item() for array in feeds_for("", [".", "hello"], "string")] == [".", "hello"]


def test_appended_arrays_are_all_read(tmp_path):
    arrays = [normal(2, 3), np.asfortranarray(normal(5, 3)), normal(1, 3)]
    with (tmp_path / "a.npy").open("wb") as file:
        for array in arrays:
            np.save(file, array)
    read = feeds_for("n,3", tmp_path / "a.npy")
    np.testing.assert_array_equal(np.concatenate(read), np.concatenate(arrays))
    with (tmp_path / "a.npy").open("ab") as file:
        file.write(b"and then something else")
    with pytest.raises(DataError, match="corrupt"):
        feeds_for("n,3", tmp_path / "a.npy")
