import numpy as np
import pytest
import soundfile
from PIL import Image

from tests.data.reading import read, taking
from tinycc.audio import PRESETS
from tinycc.data.reader import DataReader
from tinycc.data.tables import Layout
from tinycc.errors import TinyccError
from tinycc.vision.pictures import IMAGES


@pytest.mark.parametrize("suffix", ["png", "pgm", "tif"])
def test_images_of_16_bits(tmp_path, suffix):
    Image.fromarray(np.full((4, 4), 100 << 8, np.uint16)).save(tmp_path / f"deep.{suffix}")
    assert read(tmp_path, taking("float32[1,2,2]"))[0].ravel().tolist() == [100] * 4


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"P5 10000 10000 255 ", "past tinycc's limit"),
        (b"P5 100000 100000 255 ", "exceeds limit"),
        (b"Pf 1 1 -1.0 \0\0\0\0", "32 bits"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 4 4\n", "cannot identify"),
    ],
)
def test_images_that_cannot_be_read_rightly_are_refused(tmp_path, content, message):
    (tmp_path / "image.pgm").write_bytes(content)
    with pytest.raises(TinyccError, match=message):
        read(tmp_path, taking("float32[1,2,2]"))


def test_a_class_may_be_a_link_to_a_folder(tmp_path):
    for folder in (tmp_path / "data" / "cat", tmp_path / "elsewhere"):
        folder.mkdir(parents=True)
        Image.new("L", (2, 2)).save(folder / "a.png")
    (tmp_path / "data" / "dog").symlink_to(tmp_path / "elsewhere")
    assert read(tmp_path / "data", taking("float32[1,2,2]"))[1].class_names == ("cat", "dog")


@pytest.mark.parametrize(("shape", "pixel"), [("1,6,5,3", [200, 100, 0]), ("1,3,6,5", [200] * 3), ("1,6,5", [119] * 3)])
def test_folders_of_images(tmp_path, shape, pixel):
    for name in ("dog/b.PNG", "cat/more/a.bmp", "cat/.hidden.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (9, 9), (200, 100, 0)).save(tmp_path / name)
    x, dataset = read(tmp_path, taking(f"float32[{shape}]"))
    assert (dataset.class_names, dataset.labels.tolist()) == (("cat", "dog"), [0, 1])
    np.testing.assert_allclose(x.ravel()[:3], pixel, atol=1)
    (tmp_path / "dog/b.PNG").write_bytes(b"not a picture")
    with pytest.raises(TinyccError, match=r"b\.PNG"):
        read(tmp_path, taking(f"float32[{shape}]"))


def test_folders_of_sounds(tmp_path):
    clip, spec = (np.sin(np.arange(4000)) * 9000).astype(np.int16), PRESETS["kws-8khz"]
    for label in ("10", "2"):
        (tmp_path / label).mkdir()
        soundfile.write(tmp_path / label / "word.wav", clip, 8000)
    x, dataset = read(tmp_path, taking("float32[1,4100]"))
    assert dataset.labels.tolist() == [10, 2]
    np.testing.assert_array_equal(x[0, 0], np.pad(clip / 32768, (0, 100)))
    for data in (tmp_path, clip[None]):
        features, _ = read(data, taking("float32[1,13,50,1]"), audio=spec)
        np.testing.assert_array_equal(features[0].squeeze(), spec.features(clip))
    with pytest.raises(TinyccError, match="--audio"):
        read(tmp_path, taking("float32[1,13,50,1]"))


@pytest.mark.parametrize("suffix", [x for x in IMAGES if x in Image.registered_extensions()])
def test_every_kind_of_image_is_read(tmp_path, suffix):
    Image.new("RGB", (8, 8), (90, 90, 90)).save(tmp_path / f"a{suffix.upper()}")
    for note in ("a.txt", "Thumbs.db", "LICENSE", ".DS_Store"):
        (tmp_path / note).touch()
    np.testing.assert_allclose(read(tmp_path, taking("float32[1,2,2]"))[0].ravel(), [90] * 4, atol=2)


@pytest.mark.parametrize("name", ["b.heic", "b", "b.wav", "b.npy"])
def test_no_sample_is_passed_over(tmp_path, name):
    (tmp_path / "cat").mkdir()
    Image.new("L", (2, 2)).save(tmp_path / "cat" / "a.png")
    (tmp_path / "cat" / name).touch()
    with pytest.raises(TinyccError, match=f"{name} is not an image"):
        read(tmp_path, taking("float32[1,2,2]"))


def test_splits_are_not_classes(tmp_path):
    for split in ("train", "Test"):
        (tmp_path / split / "cat").mkdir(parents=True)
        Image.new("L", (2, 2)).save(tmp_path / split / "cat" / "a.png")
    with pytest.raises(TinyccError, match="not classes"):
        read(tmp_path, taking("float32[1,2,2]"))


def test_a_long_sound_is_refused_or_used_whole(tmp_path):
    sound, spec = np.random.default_rng(0).integers(-9000, 9000, 16000, np.int16), PRESETS["kws-8khz"]
    (tmp_path / "7").mkdir()
    soundfile.write(tmp_path / "7" / "long.wav", sound, 8000)
    waveform, features, layout = taking("float32[1,8000]"), taking("float32[1,13,50]"), Layout(hop=4000)
    for graph, audio in ((waveform, None), (features, spec)):
        with pytest.raises(TinyccError, match=r"long\.wav lasts 2 s, and the model takes 1 s"):
            read(tmp_path, graph, audio=audio)
    with pytest.raises(TinyccError, match="clips of 16,000 samples"):
        read(sound[None], features, audio=spec)
    clips = np.stack([sound[start : start + 8000] for start in (0, 4000, 8000)])
    x, dataset = read(tmp_path, waveform, layout=layout)
    np.testing.assert_array_equal(x[:, 0], clips / 32768)
    assert dataset.labels.tolist() == [7, 7, 7]
    np.testing.assert_array_equal(read(tmp_path, features, audio=spec, layout=layout)[0][:, 0], spec.features(clips))


def test_sample_rates_must_agree_within_and_between_folders(tmp_path):
    for rate in (8000, 16000):
        (tmp_path / str(rate)).mkdir()
        soundfile.write(tmp_path / str(rate) / "a.flac", np.zeros(100), rate)
    with pytest.raises(TinyccError, match=r"at 16000 Hz and .* at 8000 Hz"):
        DataReader(taking("float32[1,100]")).read(tmp_path, "data")
    with pytest.raises(TinyccError, match="at 16000 Hz, not 8000"):
        DataReader(taking("float32[1,13,50]"), audio=PRESETS["kws-8khz"]).read(tmp_path, "data")
    reader = DataReader(taking("float32[1,100]"))
    reader.read(tmp_path / "8000", "data")
    with pytest.raises(TinyccError, match="resample"):
        reader.read(tmp_path / "16000", "data")
