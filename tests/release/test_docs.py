"""The C++ of the manual, built against the archive. tests/samples builds the plugin's."""

import re
from pathlib import Path

import onnx.parser
import pytest

SOURCE = Path(__file__).parents[2]
# What the pages take as given.
GIVEN = """
#include <cstdio>
#include <iostream>
#include <kbay/kbay.hpp>
#include <kbay/onnx.hpp>
namespace given {
using namespace kbay;
Backend backend = Runtime().backend("cpu");
Tensor w = Tensor::random(DType::f32, {3}, 0), g = w.to_host(), loss = Tensor::from<float>({1}, {});
Tensor finite = Tensor::from<bool>({true}, {});
Tensor input = Tensor::random(DType::f32, {64, 64}, 0), output = input.to_host();
std::vector<Tensor> gradients{g};
auto step = backend.compile([](Value w, Value g, Value) { return w - g; });
}
namespace with_models {
using namespace given;
Tensor ids = Tensor::from<std::int64_t>({1, 2}, {1, 2}), mask = ids, types = ids;
}
namespace on_a_stream {
using namespace given;
Plan plan = backend.plan(Graph::parse("x: f32[2]; y = -x"));
void* my_stream = nullptr;
alignas(256) float x[2], y[64];
}
namespace own_loop {
using namespace kbay;
Graph graph;
auto model = std::make_shared<nn::Linear>(2, 2, false);
std::vector<Value> weights{graph.input("w", {DType::f32, {2, 2}})};
Value x = graph.input("x", {DType::f32, {1, 2}}), target = x, rate = graph.input("rate", {});
}
"""
SCOPES = {"cuda": "on_a_stream", "onnx": "with_models", "training": "own_loop"}
# Small models with the names that the pages use.
MODELS = {
    "model.onnx": """g (int64[b, n] input_ids, int64[b, n] attention_mask,
                        int64[b, n] token_type_ids) => (last_hidden_state) {
        last_hidden_state = Cast<to = 1>(input_ids)
    }""",
    "decoder.onnx": """g (int64[1, n] ids, float[1, 6, m, 64] past) => (next, present) {
        next = Identity(ids)
        row = Constant<value = int64[4] {1, 6, 1, 64}>()
        fresh = ConstantOfShape(row)
        present = Concat<axis = 2>(past, fresh)
    }""",
}


@pytest.fixture(autouse=True)
def folder_with_models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in MODELS.items():
        onnx.save(onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]>' + text), name)


def snippets(page):
    return re.findall(r"```cpp\n(.*?)```", page.read_text(), re.DOTALL)


def build(run, release, text):
    Path("example.cpp").write_text(text)
    lib = release / "lib"
    links = [f"-L{lib}", "-lkbay-onnx", "-lkbay", f"-Wl,-rpath,{lib}:{lib}/kbay/libstdcxx"]
    run("c++", "-std=c++20", "-I", release / "include", "example.cpp", *links, "-o", "example")


def test_the_readme(run, release):
    with_model, program = snippets(SOURCE / "README.md")
    build(run, release, f"{program}{GIVEN}namespace with_models {{ void f() {{ {with_model} }} }}")
    assert run("./example") == "12\n"


def test_every_page(run, release):
    """All are run, but for the one that needs mpirun."""
    functions, calls = [], []
    for page in sorted(set((SOURCE / "docs").glob("*.md")) - {SOURCE / "docs/plugins.md"}):
        for code in snippets(page):
            scope = SCOPES.get(page.stem, "given")
            name = f"{page.stem}{len(functions)}"
            functions.append(f"namespace {scope} {{ void {name}() {{\n{code}}} }}\n")
            calls += [] if "Ranks" in code else [f"{scope}::{name}();"]
    assert len(calls) >= 8
    build(run, release, f"{GIVEN}{''.join(functions)}int main() {{ {' '.join(calls)} }}\n")
    assert "at scale 1024" in run("./example")
