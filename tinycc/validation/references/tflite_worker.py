"""Runs a TFLite file in TFLM or LiteRT. It is a process of its own, because both print freely and may abort.

It is started as a script with a folder, and imports nothing of tinycc. The folder holds `job.json` and `inputs.npz`;
for each sample it gains `SAMPLE.bin`, with the tensors that the job lists, and `SAMPLE.json`, with their sizes.
"""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

Samples = Sequence[Sequence[Any]]
Reader = Callable[[int], Any]


def run_tflm(job: dict[str, Any], samples: Samples) -> Iterator[Reader]:
    from tflite_micro.python.tflite_micro import runtime

    config = runtime.InterpreterConfig.kPreserveAllTensors
    interpreter = runtime.Interpreter.from_file(job["model"], arena_size=job["arena_bytes"], intrepreter_config=config)
    for sample in samples:
        for index, array in enumerate(sample):
            interpreter.set_input(array, index)
        interpreter.invoke()
        yield lambda index: interpreter.GetTensor(index, 0)["tensor_data"]


def run_litert(job: dict[str, Any], samples: Samples) -> Iterator[Reader]:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    resolver = OpResolverType.BUILTIN_REF if job["reference_kernels"] else OpResolverType.AUTO
    interpreter = Interpreter(
        job["model"],
        num_threads=1,
        experimental_op_resolver_type=resolver,
        experimental_preserve_all_tensors=job["reference_kernels"],
    )
    ports = interpreter.get_input_details()
    for port, array in zip(ports, samples[0], strict=True):
        if tuple(port["shape"]) != array.shape:
            interpreter.resize_tensor_input(port["index"], array.shape)
    interpreter.allocate_tensors()
    for sample in samples:
        for port, array in zip(ports, sample, strict=True):
            interpreter.set_tensor(port["index"], array.astype(port["dtype"]))
        interpreter.invoke()
        yield interpreter.get_tensor


def main(folder: Path) -> None:
    job = json.loads((folder / "job.json").read_text(encoding="utf-8"))
    with np.load(folder / "inputs.npz") as stored:
        samples = [[stored[f"{n}_{port}"] for port in range(job["ports"])] for n in range(job["samples"])]
    for number, read in enumerate((run_tflm if job["runtime"] == "TFLM" else run_litert)(job, samples)):
        tensors = [np.asarray(read(index)) for index in job["tensors"]]
        (folder / f"{number}.bin").write_bytes(b"".join(x.tobytes() for x in tensors))
        (folder / f"{number}.json").write_text(json.dumps([(x.dtype.str, x.size) for x in tensors]), encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
