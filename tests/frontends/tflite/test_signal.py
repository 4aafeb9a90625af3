"""TFLM's Signal operators: the interpreter against TFLM, and the generated code against the interpreter."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import tinycc
from tests.audio.sounds import of_every_loudness
from tests.support import assert_matches
from tests.tflite_writer import Model
from tinycc import audio

SPEC = audio.spec("micro-speech")
SOUND = of_every_loudness()


def signal(model, name, *operands, shape=None, dtype=None, results=1, **options):
    stored = np.frombuffer(flexbuffers.Dumps(options), np.uint8)
    return model.op(f"CUSTOM:Signal{name}", *operands, shape=shape, dtype=dtype, results=results, custom_options=stored)


def filter_bank(model, x, bank):
    firsts, counts = np.array(bank.spans, np.int16).T
    tables = *bank.weights.T.astype(np.int16), firsts, np.cumsum(counts, dtype=np.int16) - counts, counts
    bands = len(firsts) - 1
    return signal(model, "FilterBank", x, *tables, shape=(bands,), dtype="uint64", num_channels=bands)


def after_the_bands(model, x, clamping):
    """Noise reduction, gain control and the logarithm."""
    results = [model.tensor(x.shape, "uint32") for _ in range(2)]
    settings = {"smoothing": 409, "one_minus_smoothing": 15975, "alternate_smoothing": 983, "clamping": clamping}
    settings |= {"alternate_one_minus_smoothing": 15401, "min_signal_remaining": 819, "num_channels": x.shape[0]}
    settings |= {"smoothing_bits": 10, "spectral_subtraction_bits": 14}
    x, noise = signal(model, "FilterBankSpectralSubtraction", x, results=results, **settings)
    x = signal(model, "PCAN", x, noise, SPEC.gains, shape=x.shape, snr_shift=6)
    return signal(model, "FilterBankLog", x, shape=x.shape, dtype="int16", input_correction_bits=3, output_scale=64)


def front_end():
    model = Model()
    x = signal(model, "Window", model.input((480,), "int16"), SPEC.hann, shape=(480,), shift=12)
    x, bits = signal(model, "FftAutoScale", x, results=[model.tensor((480,), "int16"), model.tensor((), "int32")])
    x = signal(model, "Rfft", x, shape=(514,), T=7, fft_length=512)
    x = signal(model, "Energy", x, shape=(257,), dtype="uint32", start_index=5, end_index=241)
    x = filter_bank(model, x, SPEC.filter_bank)
    after_the_bands(model, signal(model, "FilterBankSquareRoot", x, bits, shape=(40,), dtype="uint32"), False)
    return model


def of_every_size(shape):
    random = np.random.default_rng(0)
    words = random.integers(0, 1 << 32, shape) >> random.integers(0, 33, shape)
    return words.astype(np.int32)


@pytest.mark.parametrize("target", ["host", "cortex-m7", "esp32"])
def test_the_front_end_is_tflms_and_the_presets(agrees, target):
    frames = np.lib.stride_tricks.sliding_window_view(SOUND, 480)[::320]
    net = tinycc.compile(agrees(front_end(), samples=[[frame] for frame in frames]), target)
    np.testing.assert_array_equal(SPEC.feature_of_log[net.run(frames)], SPEC.features(SOUND))
    if target == "host":
        assert net.verify(references=False)


def test_tflms_preprocessor_verifies_and_is_saved(shared, tmp_path):
    net = tinycc.compile(shared / "models/tflm_audio_preprocessor_int8.tflite")
    assert net.verify() and net.flash_bytes < 32 << 10
    net.save_ir(tmp_path / "saved.tir")
    assert tinycc.compile(tmp_path / "saved.tir", name=net.name).sources.files == net.sources.files
    with pytest.raises(tinycc.TinyccError, match="ONNX has nothing like"):
        net.export_onnx(tmp_path / "refused.onnx")


def test_transforms_of_each_shape_wrap_as_tflms_do(agrees):
    model = Model()
    for length in (8, 16, 64, 128, 4096):
        x = signal(
            model,
            "Window",
            model.input((3, length - 1), "int16"),
            np.full(length - 1, 9, np.int16),
            shape=(3, length - 1),
            shift=1,
        )
        signal(model, "Rfft", x, shape=(3, length + 2), T=7, fft_length=length)
    signal(model, "Rfft", model.input((2, 30)), shape=(2, 34), T=0, fft_length=32)
    assert_matches(agrees(model))


def test_roots_and_gains_hold_for_numbers_of_every_size(agrees):
    model, bands = Model(), 400
    x = model.op("CAST", model.input((2 * bands + 2,), "int32"), shape=(2 * bands + 2,), dtype="uint32")
    weights = of_every_size((2 * bands + 2, 2)) & 0x7FFF
    weights[:20] = [[1, 0], [0, 0]] * 10
    sums = filter_bank(model, x, audio.micro.FilterBank([(2 * gap, 2) for gap in range(bands + 1)], weights))
    roots = signal(model, "FilterBankSquareRoot", sums, np.array(0, np.int32), shape=(bands,), dtype="uint32")
    model.op("CAST", roots, shape=(bands,), dtype="int32")
    after_the_bands(model, x, True)
    samples = of_every_size((12, 2 * bands + 2))
    samples[0, 2:20:2] = np.array([0, 1, 2, 3, 6, 7, 65535**2, 65535 * 65536 + 1, 2**32 - 1]).astype(np.int32)
    net = tinycc.compile(agrees(model, samples=[[sample] for sample in samples]))
    assert net.verify(samples, references=False)


def test_framers_and_delays_keep_the_sound_before(agrees):
    model = Model()
    x = signal(model, "Delay", model.input((2, 12), "int16"), shape=(2, 12), delay_length=17)
    results = [model.tensor((2, 3, 10), "int16"), model.tensor((), "bool")]
    signal(model, "Framer", x, results=results, frame_size=10, frame_step=4, prefill=True)
    assert_matches(agrees(model, samples=5))


@pytest.mark.parametrize("is_port", [True, False])
def test_unsigned_numbers_are_kept_from_what_would_take_them_as_signed(load, is_port):
    model = Model()
    x = signal(model, "Energy", model.input((8,), "int16"), shape=(4,), dtype="uint32", start_index=0, end_index=4)
    if not is_port:
        model.op("CAST", x, shape=(4,), dtype="float32")
    with pytest.raises(tinycc.ModelError, match="holds uint32"):
        load(model)


def test_bands_outside_the_spectrum_are_refused(load):
    model = Model()
    filter_bank(model, model.op("CAST", model.input((99,), "int32"), shape=(99,), dtype="uint32"), SPEC.filter_bank)
    model.outputs = model.tensors[:1]
    with pytest.raises(tinycc.ModelError, match="outside the spectrum"):
        load(model)
