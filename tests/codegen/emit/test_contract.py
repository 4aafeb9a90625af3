"""The generated folder, as a firmware project sees it."""

import subprocess

import numpy as np
import pytest

import tinycc
from tests import strategies
from tests.support import WARNINGS, assert_matches
from tinycc.compiler.fixed_point import quantize
from tinycc.data.samples import random_samples
from tinycc.validation.harness import Firmware, Mode
from tinycc.validation.verify import check_generated_code

CHIPS = ["cortex-m7", "cortex-m4", "esp32"]


def network(seed=3):
    return strategies.network(np.random.default_rng(seed), blocks=5, shape=(1, 16, 12, 4))


def shell(folder, *command):
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def run_main(folder, main, *others):
    (folder / "main.c").write_text(f"#include <stdio.h>\n#include <string.h>\n{main}")
    shell(folder, "gcc", "-std=c99", *WARNINGS, "-I.", *folder.rglob("*.c"), *others, "-o", "main")
    return shell(folder, folder / "main").split()


@pytest.mark.parametrize("target", CHIPS)
@pytest.mark.parametrize("level", ["-O0", "-Os"])
def test_it_builds_at_other_optimization_levels(target, level):
    assert_matches(network(), target, flags=(level, *WARNINGS))


@pytest.mark.parametrize("target", CHIPS)
@pytest.mark.parametrize("options", [{}, {"optimize": "ram", "weights_blob": True}])
def test_tuned_output_also_runs_on_a_desktop(target, options):
    net = tinycc.compile(network(), target, **options)
    desktop = tinycc.compile(network()).target.isa.toolchain
    firmware = Firmware(net.sources, Mode.TRACE, ("-O1", "-fsanitize=address", *WARNINGS), desktop)
    assert check_generated_code(firmware, random_samples(net.graph.inputs, 2)).passed


@pytest.mark.parametrize(("target", "tools"), [("host", ""), ("cortex-m7", "arm-none-eabi-")])
def test_symbols_start_with_the_name_and_none_is_writable(tmp_path, target, tools):
    tinycc.compile(network(), target, name="kws").write(tmp_path)
    flags = ["-mcpu=cortex-m7", "-mthumb"] if tools else []
    shell(tmp_path, f"{tools}gcc", *flags, "-O0", "-c", *tmp_path.glob("*.c"))
    listing = shell(tmp_path, f"{tools}nm", "--defined-only", *tmp_path.glob("*.o"))
    symbols = [line.split()[1:] for line in listing.splitlines() if line.count(" ") == 2]
    assert ["T", "kws_run"] in symbols
    assert [symbol for symbol in symbols if symbol[0] not in "TtRr" or not symbol[1].startswith("kws_")] == []


def test_the_header_works_from_cpp(tmp_path):
    tinycc.compile(network(), name="net").write(tmp_path)
    main = "static net_arena_t arena;\nint main() { return net_init(&arena) || !net_init(arena.bytes + 4); }"
    (tmp_path / "main.cpp").write_text(f'#include "net.h"\n{main}\n')
    shell(tmp_path, "gcc", "-c", *tmp_path.glob("*.c"))
    shell(tmp_path, "g++", *WARNINGS, "-pedantic", "main.cpp", *tmp_path.glob("*.o"), "-o", "main")
    assert shell(tmp_path, tmp_path / "main") == ""


def test_two_models_take_turns_in_one_arena(tmp_path):
    nets = [tinycc.compile(network(seed), name=name) for seed, name in ((3, "one"), (4, "two"))]
    for net in nets:
        net.write(tmp_path / net.name)
    turn = (
        'X_init(&arena); memset(X_input0(&arena), 5, Y_INPUT0_BYTES); X_run(&arena); printf("%d ", *X_output0(&arena));'
    )
    turns = "".join(turn.replace("X_", f"{x}_").replace("Y_I", f"{x.upper()}_I") for x in ("one", "two", "one"))
    main = '#include "one/one.h"\n#include "two/two.h"\nstatic union { one_arena_t a; two_arena_t b; } arena;\n'
    expected = [net.run(np.full(net.inputs[0].type.shape, 5, np.int8)) for net in (*nets, nets[0])]
    firsts = [str((x[0] if isinstance(x, list) else x).flat[0]) for x in expected]
    assert run_main(tmp_path, f"{main}int main(void) {{ {turns} return 0; }}") == firsts


def test_the_quantizing_helper_rounds_as_the_model_does(tmp_path):
    net = tinycc.compile(network(), name="net")
    net.write(tmp_path)
    type = net.inputs[0].type
    reals = np.float32([*(np.arange(-300, 300) / 2 * type.scale), 1e30, -1e30])
    table = f"static const float reals[] = {{{','.join(float(x).hex() for x in reals)}}};"
    loop = f'for (int i = 0; i < {len(reals)}; i++) printf("%d ", net_quantize_input0(reals[i]));'
    printed = run_main(tmp_path, f'#include "net.h"\n{table}\nint main(void) {{ {loop} return 0; }}')
    assert list(map(int, printed)) == quantize(reals, type).tolist()


def test_a_damaged_or_short_blob_is_refused(tmp_path):
    tinycc.compile(network(), name="net", weights_blob=True).write(tmp_path)
    main = """#include "net.h"
        static net_arena_t arena;
        static NET_ALIGNED(16) char blob[1 << 20];
        int main(void) {
            size_t size = fread(blob, 1, sizeof blob, fopen("net_weights.bin", "rb"));
            printf("%d %d ", net_bind_weights(&arena, blob, size), net_bind_weights(&arena, blob, size - 1));
            blob[size / 2] ^= 1;
            return !printf("%d", net_bind_weights(&arena, blob, size));
        }"""
    assert run_main(tmp_path, main) == ["0", "2", "2"]


def test_weights_go_in_the_named_section(tmp_path):
    net = tinycc.compile(network(), name="net", weights_section=".ext_flash")
    net.write(tmp_path)
    shell(tmp_path, "gcc", "-c", "net_weights.c")
    sizes = dict(line.split()[:2] for line in shell(tmp_path, "size", "-A", "net_weights.o").splitlines() if line)
    assert 0 <= net.report["weight_bytes"] - int(sizes[".ext_flash"]) < 4


def test_tensor_names_stay_text():
    graph = network()
    for value in [*graph.inputs, *(node.output for node in graph.nodes)]:
        value.name = '*/ <script> ${x}" /* ??/\n#error tinycc_ \\'
    net = assert_matches(graph)
    assert net.report["inputs"][0]["name"] == graph.inputs[0].name
