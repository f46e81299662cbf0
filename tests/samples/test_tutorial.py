import json
import re
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[2]
PAGE = (SOURCE / "docs/plugins.md").read_text()


@pytest.mark.parametrize(
    "flags", ["--every 7 --rounds 1", pytest.param("", marks=pytest.mark.slow)]
)
def test_the_tutorial_commands_work(shell, flags):
    commands = "\n".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL))
    printed = shell(commands.replace("kbay conform", f"kbay conform {flags}"))
    assert len(re.findall(r" [1-9]\d+ passed, 0 failed", printed)) == 6
    assert re.search(r"us  silu/plain: silu", printed), "it was timed in a race"
    assert "rotary/one_pass: rotary.embed: ok" in printed
    assert "stock cpu agree" in printed
    assert re.search(r"us  blas/sgemm \(parts=2\)", printed)


def test_the_minimal_plugins_stay_short_and_match_the_tutorial():
    assert len((SOURCE / "plugins/samples/silu/silu.c").read_text().splitlines()) < 100
    kernel = (SOURCE / "tools/kbay/templates/kernel.cpp").read_text()
    assert len(kernel.splitlines()) < 40
    assert kernel.replace("@NAME@", "mine") in PAGE


def test_a_c_plugin_builds_with_cmake_and_an_application_with_pkg_config(shell):
    shell(
        'cmake -S "$SOURCE/plugins/samples/silu" -B b -DCMAKE_PREFIX_PATH="$PREFIX"\n'
        "cmake --build b"
    )
    assert shell("nm --dynamic --defined-only -j b/kbay-cpu-silu.so") == "kbay_plugin_entry\n"
    Path("app.cpp").write_text(
        """#include <cstdio>
        #include <kbay/kbay.hpp>
        int main() {
          using namespace kbay;
          Backend cpu = Runtime({.log_level = LogLevel::off}).backend("cpu");
          auto turn = cpu.compile([](Value x, Value c, Value s) {
            return call_op("rotary.embed", {x, c, s}, {{"interleaved", true}})[0];
          });
          auto one = [](float value) { return Tensor::from<float>({value}, {1, 1}); };
          Tensor x = Tensor::from<float>({3, 4}, {1, 2});
          for (float y : turn(x, one(0), one(1)).to_vector<float>()) std::printf("%g ", y);
        }"""
    )
    flags = '$(PKG_CONFIG_PATH="$PREFIX/lib/pkgconfig" pkg-config --cflags --libs kbay)'
    assert shell(f'c++ -std=c++20 app.cpp {flags}; KBAY_PLUGIN_PATH="$SAMPLES" ./a.out') == "-4 3 "


def test_a_plugin_op_works_with_autotuning_and_saved_plans(shell):
    Path("g.kb").write_text("x: f32[4,9,8]; c: f32[9,4]; s: f32[9,4]; y = rotary.embed(x, c, s)")
    found = 'export KBAY_PLUGIN_PATH="$SAMPLES"; '
    race = shell(found + "kbay plan g.kb --backend cpu --tune -o plan.json")
    assert "rotary/one_pass" in race
    assert "cpu/assemble: concat" in race
    assert "rejected" not in race
    report = json.loads(shell(found + "kbay bench plan.json --backend cpu --seconds 0 --json"))
    assert (report["races"], report["replanned"]) == (0, "")
    assert "a plugin 'rotary'" in shell("kbay bench plan.json --backend cpu", status=1)


@pytest.mark.parametrize(
    ("name", "cause", "status"),
    [
        ("'a\"b'", "cannot name", 2),
        ("9lives", "cannot name", 2),
        ("cpu", "taken", 2),
        ("full", "not an empty folder", 1),
    ],
)
def test_new_plugin_refuses_bad_names_and_nonempty_folders(shell, name, cause, status):
    shell("mkdir full; echo mine > full/plugin.cpp")
    assert cause in shell(f"kbay new-plugin {name}", status=status)
    assert shell("ls; cat full/*") == "full\nmine\n"


def test_an_emitted_plugin_serves_a_fusion_that_the_kit_has_no_case_for(shell):
    Path("k.c").write_text(
        """#include <stdint.h>
        void linear(const float* x, const float* w, const float* b, float* y,
                    int64_t K, int64_t N) {
          for (int64_t i = 0; i < 4 * N; ++i) {
            double sum = b[i % N];
            for (int64_t k = 0; k < K; ++k) sum += (double)x[i / N * K + k] * w[i % N * K + k];
            y[i] = sum > 0 ? SCALE * sum : 0;
          }
        }"""
    )
    text = 'x: f32[4,K]; `w"*/`: const f32[N,K]; b: f32[N]; y = relu(x @ transpose(`w"*/`) + b) * 3'
    Path("g.kb").write_text(text)
    Path("other.kb").write_text(text.replace("* 3", "* 2"))
    sizes = "--dim K=9 --dim N=70"
    printed = shell(
        f"kbay try k.c g.kb {sizes} --seconds 0 --cflags=-DSCALE=3 --emit-plugin fused\n"
        'cmake -S fused -B b -DCMAKE_PREFIX_PATH="$PREFIX"; cmake --build b\n'
        "kbay conform b/kbay-cpu-fused.so --every 50 --rounds 0"
    )
    assert re.search(r" [1-9]\d* passed, 0 failed", printed)
    flags = "--backend cpu --random --check --engine fused -o y.npy"
    run = f"KBAY_PLUGIN_PATH=b kbay run {sizes} {flags}"
    assert "fused/kernel: matmul add relu mul: ok" in shell(f"{run} g.kb")
    assert "serves no step" in shell(f"{run} other.kb", status=1)
