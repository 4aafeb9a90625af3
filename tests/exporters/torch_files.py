"""PyTorch networks, through both of its ONNX exporters, and through litert-torch and ai-edge-quantizer."""

import random

import numpy as np
import torch

from tests.exporters.records import CALIBRATION_SAMPLES, SAMPLES, inputs, write_records
from tests.exporters.torch_networks import network

RECIPES = ("float", "static_wi8_ai8", "static_wi8_ai16", "static_wi8_ai8", "dynamic_wi8_afp32", "weight_only_wi4_afp32")


def _onnx_file(model, example, draw, stem, dynamo):
    opset = draw.choice([18, 20, 23] if dynamo else [14, 17, 20])
    torch.onnx.export(model, (example,), file := stem.with_suffix(".onnx"), opset_version=opset, dynamo=dynamo)
    return file


def _litert_file(model, calibration, scheme, stem):
    import litert_torch
    from ai_edge_quantizer import quantizer, recipe

    file = stem.with_suffix(".tflite")
    litert_torch.convert(model, (torch.from_numpy(calibration[0]),)).export(str(file))
    if scheme != "float":
        tool = quantizer.Quantizer(file.read_bytes(), getattr(recipe, scheme)())
        data = {"serving_default": [{"args_0": x} for x in calibration]}
        file.write_bytes(tool.quantize(tool.calibrate(data) if tool.need_calibration else None).quantized_model)
    return file


def export(exporter, seed, stem):
    torch.manual_seed(seed)
    draw, scheme = random.Random(f"{exporter}{seed}"), "float"
    model, shape = network(draw)
    x = inputs(seed, shape, SAMPLES)
    y = np.stack([model(torch.from_numpy(each)).detach() for each in x])
    if exporter == "litert-torch":
        scheme = RECIPES[seed % len(RECIPES)]
        file = _litert_file(model, inputs(seed, shape, CALIBRATION_SAMPLES), scheme, stem)
    else:
        file = _onnx_file(model, torch.from_numpy(x[0]), draw, stem, dynamo=exporter == "dynamo")
    return {"model": file.name, "scheme": scheme, "x": x, "y": y}


if __name__ == "__main__":
    torch.set_num_threads(1)
    write_records(export)
