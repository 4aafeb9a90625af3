"""Benches many models, and lists the layers that lose the most time against the chip's limit.

    python scripts/layer_costs.py cortex-m7 models/*.tflite

Each model's result is kept in build/layer-costs, and is measured again only once its file is deleted.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import tinycc
from tinycc.cli.tables import print_table

RESULTS = Path(__file__).resolve().parents[1] / "build" / "layer-costs"


def measure(model: Path, target: str, most_macs: float) -> dict | None:
    saved = RESULTS / target / f"{model.name}.json"
    if not saved.exists():
        net = tinycc.compile(model, target)
        if net.macs > most_macs:
            return None
        saved.parent.mkdir(parents=True, exist_ok=True)
        saved.write_text(json.dumps(net.bench().as_dict()))
    return json.loads(saved.read_text())


def kinds(name: str, result: dict) -> list[tuple]:
    """A row for each operator and kernel. Its last cell is the share of the model's time that is over the limit."""
    unit = "cycles" if result["cycles"] else "instructions"
    groups = defaultdict(list)
    for layer in result["layers"]:
        groups[layer["operator"], layer["kernel"]].append(layer)
    rows = []
    for (operator, kernel), layers in groups.items():
        cost, limit = (sum(layer[key] for layer in layers) for key in (unit, "limit"))
        work = sum(layer["macs"] or layer["elements"] for layer in layers)
        rows.append((name, operator, kernel, len(layers), cost / work, round(100 * (cost - limit) / result[unit])))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target")
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--most-macs", type=float, default=float("inf"), help="Leave out larger models.")
    parser.add_argument("--rows", type=int, default=60)
    arguments = parser.parse_args()
    totals, rows = [], []
    for model in arguments.models:
        try:
            result = measure(model, arguments.target, arguments.most_macs)
        except tinycc.TinyccError as error:
            print(f"{model.name}: {str(error).splitlines()[0]}")
            continue
        if result:
            cost = result["cycles"] or result["instructions"]
            totals.append((model.name, result["macs"], cost, cost / max(result["macs"], 1)))
            rows += kinds(model.name, result)
    print_table(["model", "MACs", "cost", "per MAC"], sorted(totals, key=lambda row: -row[-1]))
    print()
    worst = sorted(rows, key=lambda row: -row[-2] * row[-1])[: arguments.rows]
    print_table(["model", "operator", "kernel", "layers", "per MAC or element", "% of time over the limit"], worst)


if __name__ == "__main__":
    main()
