"""Times every command and its API call, on small and large inputs, as a Markdown table: python -m tests.timing"""

import argparse
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.timing.workloads import WORKLOADS

CALLS = {
    "compile int8.tflite -t esp32": "compile('int8.tflite', 'esp32').write('api')",
    "compile int8.tflite -t cortex-m7": "compile('int8.tflite', 'cortex-m7').write('api')",
    "compile int8.tflite -t esp32 --optimize ram": "compile('int8.tflite', 'esp32', optimize='ram').write('api')",
    "compile int8.tflite -t esp32 --cores 2": "compile('int8.tflite', 'esp32', cores=2).write('api')",
    "compile int8.tflite -t esp32 --updatable": "compile('int8.tflite', 'esp32', updatable=True).write('api')",
    "compile int8.tflite -t esp32 --hop 2 --time-axis 1": (
        "compile('int8.tflite', 'esp32', hop=2, time_axis=1).write('api')"
    ),
    "compile int8.tir -t cortex-m7": "compile('int8.tir', 'cortex-m7').write('api')",
    "compile float.onnx -t cortex-m7": "compile('float.onnx', 'cortex-m7').write('api')",
    "compile float.keras -t cortex-m7": "compile('float.keras', 'cortex-m7').write('api')",
    "inspect int8.tflite": "inspect('int8.tflite')",
    "explore int8.tflite -t esp32": "explore('int8.tflite', 'esp32')",
    "script esp-idf int8.tflite -t esp32": None,
    "bench int8.tflite -t cortex-m7": "bench('int8.tflite', 'cortex-m7')",
    "bench int8.tflite -t esp32": "bench('int8.tflite', 'esp32')",
    "verify int8.tflite -t cortex-m7": "verify('int8.tflite', 'cortex-m7')",
}
CALLS_ON_DATA = {
    "compile float.onnx --quantize int8 --calibration data.npz": (
        "compile('float.onnx', quantize='int8', calibration='data.npz').write('api')"
    ),
    "compile float.onnx --prune 0.5 --calibration data.npz": (
        "compile('float.onnx', prune=0.5, calibration='data.npz').write('api')"
    ),
    "evaluate int8.tflite --data data.npz": "evaluate('int8.tflite', 'data.npz')",
    "run int8.tflite -i data.npz": "run('int8.tflite', x)",
    "run int8.tflite -t cortex-m7 -i data.npz": "run('int8.tflite', x, target='cortex-m7')",
    "verify int8.tflite -i data.npz": "compile('int8.tflite').verify(x)",
    "golden record int8.tflite -i data.npz": "golden_record('int8.tflite', 'int8.golden', x)",
    "golden check int8.tflite int8.golden": "golden_check('int8.tflite', 'int8.golden')",
}
TIMED_CALL = """
import time, numpy, tinycc.api
x, start = numpy.load('data.npz')['x'], time.perf_counter()
tinycc.{}
print(time.perf_counter() - start)
"""
MEASURED_COMMAND = """
import resource, subprocess, sys
subprocess.run([sys.executable, '-m', 'tinycc', *sys.argv[1:]], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def _printed_number(folder, program, *arguments):
    result = subprocess.run([sys.executable, "-c", program, *arguments], cwd=folder, capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"{shlex.join(arguments) or program} failed:\n{result.stderr}")
    return float(result.stdout)


def _cell(folder, command, call):
    """The command's seconds, the seconds of any call once tinycc is imported, and the command's largest process."""
    start = time.perf_counter()
    megabytes = _printed_number(folder, MEASURED_COMMAND, *shlex.split(command))
    seconds = time.perf_counter() - start
    in_python = f" / {_printed_number(folder, TIMED_CALL.format(call)):.1f}" if call else ""
    return f"{seconds:.1f}{in_python} s, {megabytes:.0f} MB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="time only the commands that hold one of these")
    parser.add_argument("--workload", action="append", choices=WORKLOADS, help="time only this; it can be repeated")
    arguments = parser.parse_args()
    words, names = arguments.words or [""], arguments.workload or list(WORKLOADS)
    with tempfile.TemporaryDirectory(prefix="tinycc-timing-") as work:
        folders = {name: Path(work, name) for name in names}
        for name, folder in folders.items():
            folder.mkdir()
            WORKLOADS[name].write(folder)
        print(f"| Command | {' | '.join(names)} |\n|---|{'--:|' * len(names)}")
        for command, call in (CALLS | CALLS_ON_DATA).items():
            if any(word in command for word in words):
                cells = [
                    _cell(folder, command, call) if command in CALLS_ON_DATA or "samples" not in name else ""
                    for name, folder in folders.items()
                ]
                print(f"| `{command}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
