#include "support/support.hpp"

namespace test {
namespace {

std::string type_of(const std::string& text) {
  return to_string(Graph::parse(text).outputs().back().spec);
}

TEST_CASE("dtypes are promoted as in PyTorch") {
  const std::pair<const char*, const char*> rows[] = {
      {"a: f16[2]; b: bf16[2]; a + b", "f32[2]"},
      {"a: f16[2]; b: f32[]; a * b", "f16[2]"},
      {"a: f16[]; b: f32[]; a * b", "f32[]"},
      {"a: f32[2]; b: f64[]; a + b", "f32[2]"},
      {"a: i32[2]; b: f64[]; a + b", "f64[2]"},
      {"a: i64[2]; b: f16[2]; a + b", "f16[2]"},
      {"a: u8[2]; b: i32[2]; a + b", "i32[2]"},
      {"a: u8[2]; b: i64[]; a + b", "u8[2]"},
      {"a: i32[2]; a + 1", "i32[2]"},
      {"a: i32[2]; a * 0.5", "f32[2]"},
      {"a: i64[2]; a * pow(-1, 100)", "i64[2]"},
      {"a: i64[2]; a * pow(1, 100) * pow(0, 100)", "i64[2]"},
      {"a: bool[2]; a + 1", "i64[2]"},
      {"a: bool[2]; a + a", "bool[2]"},
      {"a: i64[2]; a / a", "f32[2]"},
      {"a: bf16[]; a * 2.5", "bf16[]"},
      {"a: i32[2]; exp(a)", "f32[2]"},
      {"a: f16[2,1]; b: i32[3]; a < b", "bool[2,3]"},
      {"a: u8[2,3]; sum(a, axes=[-1])", "i64[2]"},
      {"a: bool[2]; where(a, 1, 0.5)", "f32[2]"},
      {"a: f16[2,3]; max(a, keepdims=true)", "f16[1,1]"},
      {"a: f32[0,1]; b: f32[3]; a + b", "f32[0,3]"},
  };
  for (const auto& row : rows)
    CHECK_MESSAGE(type_of(row.first) == row.second, std::string(row.first));
}

TEST_CASE("a bad shape or dtype is refused with the op and the cause") {
  const std::pair<const char*, const char*> rows[] = {
      {"a: f32[]; a @ a", "matmul: needs 1D+ operands, and got [] @ []"},
      {"a: f32[1,2]; b: f32[3,1]; a @ b",
       "matmul: shape mismatch: [1,2] @ [3,1]: the left operand has 2 columns and the right has 3 "
       "rows"},
      {"a: f32[2,1,1]; b: f32[3,1,1]; a @ b", "the batch dimensions do not broadcast"},
      {"a: f32[1,1]; b: f16[1,1]; b @ a", "type mismatch: f16 @ f32"},
      {"a: f32[2]; b: f32[3]; a + b", "add: shape mismatch: [2] and [3]"},
      {"a: i32[2]; gelu(a)", "gelu: needs a floating type, and got i32"},
      {"a: bool[2]; -a", "neg: does not take bool"},
      {"a: f32[2]; where(a, a, a)", "the condition has to be bool"},
      {"a: u8[2]; minimum(a, 300)", "does not fit in u8"},
      {"a: f32[2]; sum(a, axes=[1])", "sum: axis 1 is out of range for shape [2]"},
      {"a: f32[2,2]; sum(a, axes=[1,-1])", "name one axis twice"},
      {"a: f32[0]; max(a)", "has no elements"},
      {"a: f32[6]; reshape(a, shape=[4,-1])", "has 6 elements"},
      {"a: f32[2,3]; permute(a, axes=[0,0])", "each axis"},
      {"a: f32[2]; broadcast(a, shape=[3])", "does not broadcast"},
      {"a: f32[2]; slice(a, step=0)", "step has to be positive"},
      {"a: f32[2,3]; b: f32[3,2]; concat(a, b)", "differ outside axis 0"},
      {"a: f32[2]; p, q = unscale(a, a)", "has to be one float"},
      {"a: f32[2]; overwrite(a + 1, a)", "has to be an input"},
      {"a: const f32[2]; overwrite(a, a)", "'a' is constant"},
      {"a: f32[2]; overwrite(a, a); overwrite(a, a)", "already overwritten"},
      {"a: f32[2]; overwrite(a, cast(a, f16))", "the new value is f16[2]"},
      {"a: f32[1,1,1,1,1,1,1,1,1]; a", "rank 9 is past the limit of 8"},
      {"a: f32[-1]; a", "negative size"},
      {"a: f32[4294967296,4294967296]; a", "more elements than memory can hold"},
      {"a: f32[2,2]; y = a; return y strides [0,1]", "would overlap itself"},
  };
  for (const auto& row : rows) CHECK_FAILS(Graph::parse(row.first), row.second);
}

TEST_CASE("values from another graph and invalid input names are refused") {
  Graph one;
  Graph other;
  const Value x = one.input("x", {DType::f32, {2}});
  CHECK_FAILS(x + other.input("x", {DType::f32, {2}}), "different graphs");
  CHECK_FAILS(other.output("y", x), "not a value of this graph");
  CHECK_FAILS(x + Value(), "empty Value");
  CHECK_FAILS(kbay::exp(Value(1.0)), "belongs to a graph");
  CHECK_FAILS(one.input("x", {}), "already has a tensor named 'x'");
  CHECK_FAILS(one.input("", {}), "name is empty");
}

TEST_CASE("any name survives a round trip through text, in backquotes") {
  for (const std::string name :
       {"0.weight", "weights/x", "a b\n", "a`b", "`", "return", "# ;", "größe"}) {
    Graph graph;
    graph.output(name + "'", -graph.input(name, {DType::f32, {2}}));
    const Graph again = Graph::parse(graph.to_text());
    CHECK(again.inputs()[0].name == name);
    CHECK(again.outputs()[0].name == name + "'");
  }
  CHECK_FAILS(Graph::parse("`x: f32[2]"), "backquote");
}

TEST_CASE("a graph has at most a million nodes") {
  Graph graph;
  Value x = graph.input("x", {});
  for (int i = 0; i < 1'000'000; ++i) x = -x;
  CHECK_FAILS(-x, "limit of 1,000,000 nodes");
}

}  // namespace
}  // namespace test
