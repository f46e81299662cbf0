#include <cmath>
#include <cstring>

#include "parity/harness.hpp"
#include "support/support.hpp"

namespace test {
namespace {

Names names_of(const std::vector<Port>& ports) {
  Names names;
  for (const Port& port : ports) names.push_back(port.name);
  return names;
}

float result_of(const std::string& expression) {
  return values(run(cpu(), expression, {{"x", floats({2}, {1, 1})}})[0])[0];
}

TEST_CASE("operators have Python's precedence") {
  CHECK(result_of("1 + x * 3") == 7);
  CHECK(result_of("8 / x / x") == 2);
  CHECK(result_of("10 - x - 3") == 5);
  CHECK(result_of("-x @ x + 1") == -3);
  CHECK(result_of("8 / x @ x") == 8);
  CHECK(result_of("x + 1 > 2") == 1);
  CHECK(result_of("3 > x > 1") == 1);
  CHECK(result_of("1 < x < 2") == 0);
  CHECK(result_of("x * (1/4) - -.5e1") == 5.5);
}

TEST_CASE("a text attribute is in single or double quotes, on one line") {
  CHECK(result_of("einsum(x, x + 1, equation='ij,jk')") == 6);
  CHECK(result_of("pad(x, [0,1], [0,0], mode=\"replicate\")  # 'unclosed") == 2);
  CHECK_FAILS(result_of("einsum(x, equation='ij\n')"), "not closed on its line");
  CHECK_FAILS(result_of("pad(x, [0,1], [0,0], mode='edge; # ')"), "edge; # ");
}

TEST_CASE("functions of literals are folded at parse time, in full precision") {
  CHECK(result_of("x * pow(2, -1)") == 1);
  CHECK(result_of("x * pow(10, 20)") == 2e20F);
  CHECK(result_of("sum(reshape(x, shape=[pow(1, 5), maximum(-3, abs(-1))]))") == 2);
  const Tensor one = Tensor::from<double>({1}, {1});
  CHECK(run(cpu(), "x * sqrt(2)", {{"x", one}})[0].to_vector<double>()[0] == std::sqrt(2.0));
  CHECK_FAILS(Graph::parse("x: i32[3]; pow(x, -1)"), "an integer has no negative powers");
}

TEST_CASE("the outputs are the returned values, or else the unused ones") {
  CHECK(names_of(Graph::parse("x: f32[1]; a = x + 1; c = a * 2; b = -x").outputs()) ==
        Names{"c", "b"});
  CHECK(names_of(Graph::parse("x: f32[1]; a = x + 1; b = -a; return a, x").outputs()) ==
        Names{"a", "x"});
  const Graph graph = Graph::parse("y = h.0.w * x", {{"x", {}}, {"h.0.w", {}}, {"unused", {}}});
  CHECK(names_of(graph.inputs()) == Names{"h.0.w", "x"});
}

TEST_CASE("a BOM and line endings and whitespace do not change a parsed graph") {
  const std::string clean = Graph::parse("x: f32[2,3]\ny = sum(x, axes=[0])").to_text();
  for (const char* text : {"\xef\xbb\xbf"
                           "x: f32[2,3]\r\ny = sum(x, axes=[0])\r\n",
                           "x: f32[2,3]\ry = sum(x, axes=[0])",
                           "\n\n\tx\xc2\xa0: f32 [ 2 , 3, ] ;; # größe; y = 1\ny = sum(\n  x, # "
                           "why\n  axes = 0,\n)\n\n",
                           "version 1; x: f32[2,3]; y = sum(x, [-2], False)"}) {
    CHECK(Graph::parse(text).to_text() == clean);
  }
}

TEST_CASE("a parse error shows its line and column") {
  CHECK(
      error_of([] { Graph::parse("a: f32[1,2]\r\n\r\ny = relu(a @ a)  # no\r\n", {}, "m.kb"); }) ==
      "m.kb: line 3, column 12: matmul: shape mismatch: [1,2] @ [1,2]: the left operand has 2 "
      "columns and the right has 1 rows\n"
      "  y = relu(a @ a)  # no\n"
      "             ^");
  const std::pair<const char*, const char*> rows[] = {
      {"y = z", "line 1, column 5: unknown name 'z'"},
      {"x: f32[1]\ny = gelu_tan(x)",
       "line 2, column 5: unknown function 'gelu_tan'; similar: ge, gelu, gelu_grad, gelu_tanh"},
      {"x: float[1]", "column 4: expected a type"},
      {"x: f32[1]; y = (x", "expected ')' but found the end of the text"},
      {"x: f32[1]; y = x x", "column 18: expected the end of the statement"},
      {"x: f32[1]; y = x ** 2", "write pow(x, y)"},
      {"x: f32[1]; y = x \xc3\x97 2", "unexpected character '\xc3\x97'"},
      {"x: f32[1]; y = 2x", "'2x' is not a number"},
      {"x: f32[1]; y = x + 99999999999999999999", "out of range"},
      {"x: f32[1]; x = x + 1", "'x' already has a value, from line 1"},
      {"x: f32[1]; y = sum(x, dim=0)", "sum has no keyword 'dim'; it has axes, keepdims"},
      {"x: f32[1]; y = cast(x)", "cast: needs dtype="},
      {"x: f32[1]; y = relu(x, x)", "takes 1 operand, and got 2"},
      {"x: f32[1]; y = unscale(x, 2)", "gives 2 results and the left side names 1"},
      {"x: f32[1]; return x; y = x", "nothing may follow 'return'"},
      {"# nothing", "computes nothing"},
      {"version 2; x: f32[1]; y = x", "version 2, and this release reads version 1"},
      {"\xff\xfe?", "UTF-16"},
  };
  for (const auto& row : rows) CHECK_FAILS(Graph::parse(row.first), row.second);
  CHECK_FAILS(Graph::parse("x: f16[2]; y = x", {{"x", {DType::f32, {2}}}}),
              "declared as f16[2], but the tensor given for it is f32[2]");
}

TEST_CASE("graph text that is too large or too deeply nested is refused") {
  const auto nested = [](int depth) {
    return "x: f32[]; y = " + std::string(depth, '(') + "x" + std::string(depth, ')');
  };
  CHECK(Graph::parse(nested(256)).outputs().size() == 1);
  CHECK_FAILS(Graph::parse(nested(257)), "limit of 256");
  CHECK_FAILS(Graph::parse("y = " + std::string(1'000'000, '-') + "1"), "limit of 256");
  CHECK_FAILS(Graph::parse(std::string((std::size_t{64} << 20) + 1, ' ')), "limit of 64 MiB");
}

TEST_CASE("a printed graph reads back as the same graph") {
  std::vector<Case> rows = cases();
  rows.push_back(
      {"_1: f16[]; s: i64[2] strides [3] align 16; a = _1 * 65536 + -inf; overwrite(s, s * "
       "(-9223372036854775807 - 1)); b = 2.0"});
  rows.push_back({"s: f32[2]; overwrite(s, 0)"});
  for (const Case& row : rows) {
    INFO(row.graph);
    const Graph graph = Graph::parse(row.graph);
    const Graph again = Graph::parse(graph.to_text());
    REQUIRE(names_of(again.outputs()) == names_of(graph.outputs()));
    for (std::size_t i = 0; i < graph.inputs().size(); ++i)
      CHECK((again.inputs()[i].spec == graph.inputs()[i].spec));
    for (std::size_t i = 0; i < graph.outputs().size(); ++i)
      CHECK((again.outputs()[i].spec == graph.outputs()[i].spec));
    if (row.large || row.graph.find("strides") != std::string::npos) continue;
    const Plan plan = cpu().plan(graph);
    const std::vector<Tensor> expected = run(plan, random_inputs_for(cpu(), plan));
    const std::vector<Tensor> actual = run(cpu().plan(again), random_inputs_for(cpu(), plan));
    for (std::size_t i = 0; i < actual.size(); ++i) {
      CHECK(std::memcmp(actual[i].data(), expected[i].data(),
                        actual[i].size() * size_of(actual[i].dtype())) == 0);
    }
  }
}

}  // namespace
}  // namespace test
