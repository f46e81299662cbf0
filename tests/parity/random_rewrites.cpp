// check() validates each step on its actual inputs, so it cannot detect a wrong graph rewrite.
// These tests compare whole graphs with the reference, which evaluates them without rewrites.
#include <set>

#include "parity/property.hpp"

namespace test {
namespace {

const Names kPassNames{"merge_duplicates", "match_activations", "match_norms", "match_softmax",
                       "match_attention",  "half_weights",      "sink_views",  "fold_constants"};

/// Generates a chain of blocks on [2,4,S,D], each written in one of many equivalent ways. Some are
/// deliberate near misses, which no pattern should match. All are well-conditioned.
class BlockWriter {
 public:
  explicit BlockWriter(std::string dtype)
      : dtype_(std::move(dtype)), shape_{2, 4, pick_from<std::int64_t>({4, 6, 8}), 8} {
    x_ = input(shape_);
    for (int count = 1 + pick(4); count > 0; --count) x_ = let(block());
    text += "return " + x_;
  }

  std::string text;

 private:
  static std::string one_of(const Names& spellings) { return pick_from(spellings); }
  /// Returns `right` five times in six, and else one of `wrong`.
  static std::string mostly(const std::string& right, const Names& wrong) {
    return pick(6) == 0 ? one_of(wrong) : right;
  }
  static std::string commuted(const std::string& a, const std::string& op, const std::string& b) {
    return pick(2) == 0 ? "(" + a + op + b + ")" : "(" + b + op + a + ")";
  }

  std::string input(const Shape& shape, const std::string& dtype = "") {
    const std::string name = "i" + std::to_string(count_++);
    text += name + (count_ > 1 && pick(2) == 0 ? ": const " : ": ") +
            (dtype.empty() ? dtype_ : dtype) + list(shape) + "\n";
    return name;
  }

  std::string let(const std::string& expression) {
    const std::string name = "v" + std::to_string(count_++);
    text += name + " = " + expression + "\n";
    return name;
  }

  /// Either binds the expression to a name, or returns it to be recomputed at each use.
  std::string shared(const std::string& expression) {
    return pick(2) == 0 ? let(expression) : "(" + expression + ")";
  }

  std::string block() {
    switch (pick(7)) {
      case 0: return activation(x_);
      case 1: return norm();
      case 2: return softmax_of(x_, one_of({"-1", "2", "0"})) + " * 4";
      case 3: return attention();
      case 4: return linear();
      case 5: return "log(" + softmax_of(x_, "1") + ") * 0.5";
      default: return behind_views();
    }
  }

  static std::string activation(const std::string& x) {
    const std::string half = mostly("0.5", {"0.49", "1"});
    const std::string cubic = mostly("0.044715", {"0.0447", "0"});
    const std::string inner = one_of(
        {"0.7978845608028654 * (" + x + " + " + cubic + " * pow(" + x + ", 3))",
         x + " * sqrt(2 / 3.141592653589793) * (1 + " + cubic + " * " + x + " * " + x + ")"});
    const std::string gate =
        commuted(mostly("1", {"1.1"}), " + ",
                 one_of({"erf(" + x + " / " + mostly("sqrt(2)", {"1.414"}) + ")",
                         "erf(rsqrt(2) * " + x + ")", "tanh(" + inner + ")"}));
    return one_of({half + " * " + x + " * " + gate, commuted(x, " * ", gate) + " * " + half,
                   x + " * (" + gate + " / 2)",
                   commuted(x, " * ", "sigmoid(" + mostly(x, {"1.702 * " + x}) + ")"),
                   x + " / (1 + exp(" + mostly("-" + x, {x}) + "))",
                   x + " * (1 / (exp(-" + x + ") + 1))"});
  }

  [[nodiscard]] std::string mean_of(const std::string& x, const std::string& axes) const {
    if (axes != "[-1]" || pick(2) == 0) return "mean(" + x + ", " + axes + ", true)";
    return one_of({"(sum(" + x + ", [3], true) / " + mostly("8", {"7"}) + ")",
                   "reshape(mean(" + x + ", [3]), " + list({2, 4, shape_[2], 1}) + ")"});
  }

  std::string norm() {
    const std::string axes = mostly("[-1]", {"[2]", "[2,3]", "[1,3]"});
    const std::string mean = shared(mean_of(x_, mostly(axes, {"[2]"})));
    const bool centres = pick(3) > 0;
    const std::string rows = centres ? shared(x_ + " - " + mean) : x_;
    std::string variance = mean_of(one_of({rows + " * " + rows, "pow(" + rows + ", 2)"}), axes);
    if (centres && pick(3) == 0)
      variance = one_of(
          {"var(" + x_ + ", " + axes + ", true, " + mostly("0", {"1"}) + ")",
           "maximum(" + mean_of(x_ + " * " + x_, axes) + " - " + mean + " * " + mean + ", 0)"});
    variance = commuted(variance, " + ", "0.25");
    const std::string scale = input(pick(6) == 0 ? Shape{shape_[2], 1} : Shape{8});
    const std::string unit = rows + one_of({" / sqrt" + variance, " * rsqrt" + variance,
                                            " * pow(" + variance + ", -0.5)"});
    const std::string scaled =
        one_of({unit, scale + " * " + unit, commuted("(" + unit + ")", " * ", scale)});
    return pick(2) == 0 ? scaled
                        : commuted(scaled, " + ", input(pick(4) == 0 ? shape_ : Shape{1, 8}));
  }

  std::string softmax_of(const std::string& logits, const std::string& axis) {
    if (pick(3) == 0) return "softmax(" + logits + ", " + axis + ")";
    const std::string x = let(logits);
    const std::string shifted = shared(x + " - max(" + x + ", [" + axis + "], true)");
    const std::string weights = shared("exp(" + shifted + ")");
    const std::string total =
        "sum(" + weights + ", [" + mostly(axis, {axis == "2" ? "3" : "2"}) + "], true)";
    return one_of({"(" + weights + " / " + total + ")", "(" + weights + " * (1 / " + total + "))",
                   "exp(" + shifted + " - log(" + total + "))"});
  }

  std::string heads(std::int64_t keys, bool repeats) {
    if (!repeats) return input({2, 4, keys, 8});
    // The shape {2, 1, 2, ...} tiles the heads instead of repeating each, so it is not
    // grouped-query attention.
    const Shape single = pick(6) == 0 ? Shape{2, 1, 2, keys, 8} : Shape{2, 2, 1, keys, 8};
    return "reshape(broadcast(" + input(single) + ", " + list({2, 2, 2, keys, 8}) + "), " +
           list({2, 4, keys, 8}) + ")";
  }

  std::string attention() {
    const std::int64_t keys = shape_[2] + pick_from<std::int64_t>({0, 0, 2});
    const bool repeats = pick(2) == 0;
    const std::string k = "transpose(" + heads(keys, repeats) + ")";
    std::string scores =
        one_of({x_ + " @ " + k + " / sqrt(8)", "(" + x_ + " * 0.5) @ (0.7 * " + k + ")",
                "-0.3 * (" + x_ + " @ " + k + ")", "tanh(" + x_ + " @ " + k + ")"});
    const std::string diagonal = std::to_string(keys - shape_[2] + (pick(4) == 0 ? 1 : 0));
    const std::string matrix = list({shape_[2], keys});
    const std::string lower = "tril(ones(" + matrix + ", bool), " + diagonal + ")";
    const std::string fill = one_of({"-1e9", "-3e38", "-2"});
    // The first of these mask shapes masks whole rows.
    const std::string flags =
        input(pick(2) == 0 ? Shape{2, 1, shape_[2], 1} : Shape{4, 1, keys}, "bool");
    scores = one_of(
        {scores, commuted(scores, " + ", input({2, 1, 1, keys})),
         "where(" + flags + ", " + scores + ", " + fill + ")",
         "where(" + flags + ", " + fill + ", " + scores + ")",
         "where(" + lower + ", " + scores + ", -inf)",
         "where(" + lower + " == 0, -inf, " + scores + ")",
         "where(unsqueeze(arange(" + std::to_string(shape_[2]) + "), 1) + " + diagonal +
             one_of({" >= ", " + 1 > "}) + "arange(" + std::to_string(keys) + "), " + scores +
             ", -inf)",
         scores + " + triu(full(" + matrix + ", -inf, " + dtype_ + "), " + diagonal + " + 1)"});
    return softmax_of(scores, mostly("-1", {"1"})) + " @ " + heads(keys, repeats && pick(6) > 0);
  }

  std::string linear() {
    const std::string half = one_of({"f16", "bf16"});
    const std::string weights =
        one_of({"cast(" + input({8, 8}, half) + ", " + dtype_ + ")",
                "transpose(cast(" + input({2, 4, 8, 8}, half) + ", " + dtype_ + "))",
                "(concat(" + input({8, 3}) + ", " + input({8, 5}) + ", axis=1) * tanh(" +
                    input({8}) + "))"});
    return x_ + " @ " + weights + " * 0.35";
  }

  std::string behind_views() {
    const std::int64_t s = shape_[2];
    const auto [view, back] = pick_from<std::pair<std::string, std::string>>(
        {{"transpose(#)", "transpose(#)"},
         {"permute(#, [1,3,0,2])", "permute(#, [2,0,3,1])"},
         {"reshape(#, " + list({4, s, 16}) + ")", "reshape(#, " + list(shape_) + ")"},
         {"permute(reshape(#, " + list({8, s, 2, 4}) + "), [0,2,1,3])",
          "reshape(permute(#, [0,2,1,3]), " + list(shape_) + ")"}});
    const auto around = [](std::string outer, const std::string& inner) {
      return outer.replace(outer.find('#'), 1, inner);
    };
    const std::string viewed = let(around(view, linear()));
    Shape partial = Graph::parse(text + "return " + viewed).outputs()[0].spec.shape;
    for (std::int64_t& size : partial) size = pick(2) == 0 ? 1 : size;
    const std::string other =
        one_of({input({partial.begin() + pick(2), partial.end()}), around(view, linear()), viewed});
    return around(back, activation(let(commuted(viewed, " + ", other))));
  }

  std::string dtype_;
  Shape shape_;
  std::string x_;
  int count_ = 0;
};

TEST_CASE("random float graphs match the reference end to end, with and without each pass") {
  std::set<std::string> fired;
  int graphs = 0;
  check_property([&] {
    const bool is_double = pick(2) == 0;
    const BlockWriter writer(is_double ? "f64" : "f32");
    const Graph graph = Graph::parse(writer.text);
    ++graphs;
    for (const Backend& backend : backends()) {
      if (backend.name() == "reference") continue;
      const Plan usual = backend.plan(graph);
      std::vector<Plan> plans{usual, backend.plan(graph, {.skip_passes = {"all"}})};
      for (const auto& [pass, count] : usual.origin().rewrites) {
        fired.insert(pass);
        plans.push_back(backend.plan(graph, {.skip_passes = {pass}}));
      }
      const std::vector<Tensor> inputs = random_inputs_for(backend, usual);
      for (const Plan& plan : plans) {
        const CheckReport report = check(plan, inputs, plan.make_outputs(inputs), oracle());
        if (!report.passed || !(report.output_errors[0] <= (is_double ? 1e-12 : 2e-5)))
          RC_FAIL(backend.name() + " is off by " + std::to_string(report.output_errors[0]) +
                  " on:\n" + writer.text);
      }
    }
  });
  fired.erase("match_group_norm");  // it applies only on some backends
  if (graphs >= 300) CHECK(fired == std::set(kPassNames.begin(), kPassNames.end()));
}

}  // namespace
}  // namespace test
