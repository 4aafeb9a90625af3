"""Damaged data, given as calibration samples or as the inputs of a run."""

import io
from functools import cache

import numpy as np
import soundfile
from PIL import Image

import tinycc
from tests.mutation.damage import damaged_bytes
from tinycc.compiler.text import parse
from tinycc.data.input_files import read_inputs
from tinycc.data.samples import fit_samples

MODEL = parse(f"""tinycc-ir 1
input %x: float32[1,4,4,1]
%flat: float32[1,16] = reshape(%x, shape=(1, 16))
const %w: float32[2,16] = {np.linspace(-1, 1, 32).tolist()}
const %b: float32[2] = [0, 0]
%y: float32[1,2] = dense(%flat, %w, %b)
output %y
""")
X, Y = np.random.default_rng(0).integers(0, 256, (6, 4, 4, 1), np.uint8), np.arange(6) % 2
ODD_CELLS = ("", "nan", "inf", "1e999", "-1", "9" * 30, "x", '"', "1,2", "\n", "\0", "0x1", "1_0", "٣")


@cache
def _originals():
    def saved(save):
        save(file := io.BytesIO())
        return file.getvalue()

    picture, rows = Image.fromarray(X[0, ..., 0]), np.column_stack([X.reshape(6, -1), Y])
    header = ",".join([*(f"x{index}" for index in range(16)), "label"])
    return [
        ("data.npz", saved(lambda file: np.savez(file, x=X, y=Y))),
        ("data.npz", saved(lambda file: np.savez_compressed(file, x=np.float32(X), y=Y))),
        ("data.npy", saved(lambda file: np.save(file, np.float32(X)))),
        ("data.csv", saved(lambda file: np.savetxt(file, rows, "%d", ",", header=header, comments=""))),
        *(
            (f"data/0/a.{kind}", saved(lambda file, kind=kind: picture.save(file, kind)))
            for kind in ("png", "jpeg", "bmp")
        ),
        ("data/0/a.wav", saved(lambda file: soundfile.write(file, X[0].ravel() / 256, 16000, format="wav"))),
    ]


def attempt(folder, target, random):
    name, original = random.choice(_originals())
    is_edited = name.endswith(".csv") and random.random() < 0.7
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(_change_cell(original, random) if is_edited else damaged_bytes(original, random))
    data = folder / name.split("/")[0]
    if data.suffix in (".npy", ".npz") and random.random() < 0.3:
        fit_samples(MODEL.inputs, read_inputs([data], MODEL.inputs))
        return None
    return tinycc.compile(MODEL, target, quantize="int8", calibration=data, data_scale="1/255")


def _change_cell(original, random):
    cells = original.decode().split(",")
    cells[random.randrange(len(cells))] = random.choice(ODD_CELLS)
    return ",".join(cells).encode()
