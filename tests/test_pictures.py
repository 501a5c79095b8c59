"""Folders of pictures as people have them, and data files with more than one array."""

import numpy as np
import onnx
import pytest
from helpers import build, normal, weights
from PIL import Image

from quantizer import ConfigError, DataError, QuantizerWarning, cli, image_folder
from quantizer.core.loading import load_model
from quantizer.data.feeds import count_feeds, read_feeds


def feeds_for(shape, data, kind="float"):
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
    (tmp_path / "notes.txt").write_text("holiday")
    (tmp_path / "._a.PNG").write_text("a fork")
    return tmp_path


COLOURS = [(1, 0, 0), (0.2, 0.2, 0.2), (1, 1, 1), (0.4, 0.4, 0.4), (0, 1, 0)]


def test_every_kind_of_picture_is_read_as_a_viewer_shows_it(folder):
    arrays = np.concatenate(feeds_for("n,3,12,10", image_folder(folder)))
    assert arrays.shape == (5, 3, 12, 10)
    np.testing.assert_allclose(arrays.mean((2, 3)), COLOURS, atol=0.01)


def test_the_model_sets_layout_channels_batch_and_type(folder):
    last = feeds_for("2,8,8,3", image_folder(folder, channels="bgr"), "uint8")
    assert [array[:, 0, 0].tolist() for array in last][2] == [[0, 255, 0], [0, 0, 255]]
    assert feeds_for("1,8,8", image_folder(folder))[1].mean() == pytest.approx(0.2, abs=0.01)
    assert feeds_for("n,3,h,w", image_folder(folder, size=(6, 9)))[0].shape == (1, 3, 6, 9)


def test_pixels_are_scaled_then_centred(folder):
    data = image_folder(folder, scale=1, mean=(55, 10, 20), std=10)
    assert feeds_for("n,3,4,4", data)[0][0, :, 0, 0].tolist() == [20, -1, -2]


def test_a_camera_s_rotation_is_undone(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # turn it clockwise, so that the left side is the top
    sideways = np.zeros((16, 32), np.uint8)
    sideways[:, :16] = 255
    Image.fromarray(sideways).save(tmp_path / "a.jpg", exif=exif)
    (upright,) = feeds_for("1,8,4", image_folder(tmp_path))
    np.testing.assert_allclose(upright[0, [0, -1]].mean(1), [1, 0], atol=0.02)


def test_bad_input_names_its_cause(folder):
    with pytest.raises(DataError, match="size="):
        feeds_for("n,3,h,w", image_folder(folder))
    with pytest.raises(DataError, match="mean has 2 values"):
        feeds_for("n,3,8,8", image_folder(folder, mean=(1, 2)))
    with pytest.raises(DataError, match="three or four axes"):
        feeds_for("n,64", image_folder(folder))
    with pytest.raises(ConfigError, match="std must be a positive number"):
        image_folder(folder, std=0)
    (folder / "cut.jpg").write_bytes((folder / "b.JPG").read_bytes()[:100])
    with pytest.raises(DataError, match=r"cut\.jpg"):
        feeds_for("n,3,8,8", image_folder(folder))


def test_a_bare_folder_says_how_it_was_read(folder):
    with pytest.warns(QuantizerWarning, match="no mean or std"):
        assert len(feeds_for("n,3,8,8", folder)) == 5


def test_the_command_takes_pictures_and_a_tilde(folder, monkeypatch, capsys):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(folder))
    text = "g (float[n,3,8,8] x) => (float[n,32,4,4] y) { y = Conv(x, w) }"
    onnx.save(build(text, w=weights(32, 3, 5, 5)), folder / "m.onnx")
    flags = ["--mean", "0.5", "--std", "0.2", "0.3", "0.4", "--quiet"]
    arguments = ["~/m.onnx", "--warmup", "~", "-o", "~/q.onnx", "--set", "effort=fast"]
    assert cli.main(["quantize", *arguments, *flags]) == 0
    assert cli.main(["compare", "~/m.onnx", "~/q.onnx", "--data", "~", *flags]) == 0
    out, err = capsys.readouterr()
    assert "Compared on 5 batches" in out
    assert "no mean" not in err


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
