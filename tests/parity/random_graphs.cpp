#include "parity/harness.hpp"
#include "parity/property.hpp"

namespace test {
namespace {

/// Generates random graph text, keeping only the statements that are valid.
class Writer {
 public:
  /// `exact` uses only i64, for which every evaluation order gives the same result.
  explicit Writer(bool exact)
      : exact_(exact),
        type_(exact ? "i64" : pick_from<std::string>({"f32", "f32", "f16", "bf16", "f64", "i32"})) {
    Shape shape(pick(4));
    for (std::int64_t& size : shape) size = pick_size();
    add("copy(" + declare(shape) + ")");
    for (int count = 1 + pick(14); count > 0; --count) add(expression());
  }

  std::string text;
  Names inputs;
  Names results;

  [[nodiscard]] Shape shape_of(const std::string& name) const {
    return Graph::parse(text + "return " + name).outputs()[0].spec.shape;
  }

 private:
  static std::int64_t pick_size() { return pick_from<std::int64_t>({1, 2, 3, 3, 4, 8, 9, 17, 35}); }

  std::string declare(const Shape& shape, bool constant = false) {
    inputs.push_back("x" + std::to_string(inputs.size()));
    text += inputs.back() + (constant ? ": const " : ": ") + type_ + list(shape) + "\n";
    return inputs.back();
  }

  void add(const std::string& expression) {
    const std::string name = "v" + std::to_string(results.size());
    const std::string longer = text + name + " = " + expression + "\n";
    if (!error_of([&] { Graph::parse(longer); }).empty()) return;
    std::int64_t count = 1;
    const Graph graph = Graph::parse(longer + "return " + name);
    const Shape shape = graph.outputs()[0].spec.shape;
    for (const std::int64_t size : shape) count *= size;
    if (count > 20'000 && !results.empty()) return;
    text = longer;
    results.push_back(name);
  }

  std::string partner(Shape shape) {
    if (pick(3) == 0) return pick_from(pick(2) == 0 || results.empty() ? inputs : results);
    if (pick(4) == 0) return exact_ ? "3" : "0.75";
    for (std::int64_t& size : shape) size = pick(4) == 0 ? 1 : size;
    return declare({shape.begin() + pick(std::ssize(shape) + 1) / 2, shape.end()});
  }

  std::string expression() {
    const std::string x = results.empty() || pick(5) == 0
                              ? pick_from(inputs)
                              : (pick(2) == 0 ? results.back() : pick_from(results));
    Shape shape = shape_of(x);
    const std::string axis = std::to_string(pick(std::max<std::int64_t>(std::ssize(shape), 1)));
    switch (pick(12)) {
      case 0:
      case 1:
        return (exact_ ? pick_from<std::string>({"-", "abs", "relu"})
                       : pick_from<std::string>({"gelu", "gelu_tanh", "silu", "tanh", "exp", "sqrt",
                                                 "-", "relu", "sigmoid"})) +
               "(" + x + ")";
      case 2:
      case 3:
      case 4:
        return x + pick_from<std::string>({" + ", " - ", " * ", exact_ ? " + " : " / "}) +
               partner(shape);
      case 5: return "where(" + x + " > 0, " + x + ", " + partner(shape) + ")";
      case 6:
        return x + " @ " + declare({shape.empty() ? 1 : shape.back(), pick_size()}, pick(2) == 0);
      case 7:
        return pick_from<std::string>({"sum", "max", "min", exact_ ? "sum" : "mean"}) + "(" + x +
               ", axes=[" + axis + "], keepdims=" + (pick(2) == 0 ? "true)" : "false)");
      case 8:
        return pick(2) == 0 ? "transpose(" + x + ")"
                            : "reshape(" + x + ", shape=[" + std::to_string(pick(3) + 1) + ",-1])";
      case 9:
        return "slice(" + x + ", axis=" + axis + ", start=" + std::to_string(pick(2)) +
               ", step=" + std::to_string(1 + pick(2)) + ")";
      case 10:
        return "concat(" + x + ", " + (pick(2) == 0 ? x : declare(shape)) + ", axis=" + axis + ")";
      default:
        return exact_ ? "maximum(" + x + ", " + partner(shape) + ")"
                      : "cast(" + x + ", " +
                            pick_from<std::string>({"f32", "f16", "bf16", "i32", "bool"}) + ")";
    }
  }

  bool exact_;
  std::string type_;
};

TEST_CASE("random graphs match the reference step by step") {
  check_property([] {
    const Writer writer(false);
    const Layout layout = kLayouts[pick(std::size(kLayouts))];
    for (const Backend& backend : backends())
      RC_ASSERT(run_case(backend, {writer.text}, layout).failure == "");
  });
}

TEST_CASE("the gradients of random graphs match the reference step by step") {
  check_property([] {
    const Writer writer(false);
    std::string text = writer.text + "loss = sum(tanh(cast(" + writer.results.back() + ", f32)))\n";
    for (const std::string& input : writer.inputs) {
      const std::string statement = "d" + input + " = grad(loss, " + input + ")\n";
      if (error_of([&] { Graph::parse(text + statement); }).empty()) text += statement;
    }
    const Layout layout = kLayouts[pick(std::size(kLayouts))];
    for (const Backend& backend : backends())
      RC_ASSERT(run_case(backend, {text}, layout).failure == "");
  });
}

// A step-by-step check would miss bugs in views, ordering or memory reuse.
TEST_CASE("random integer graphs with in-place state match the reference exactly, end to end") {
  check_property([] {
    const Writer writer(true);
    std::string text = writer.text;
    for (const std::string& state : writer.inputs) {
      const std::string statement = "new_" + state + " = overwrite(" + state + ", " +
                                    pick_from(pick(4) == 0 ? writer.inputs : writer.results) +
                                    ")\n";
      if (error_of([&] { Graph::parse(text + statement); }).empty()) text += statement;
    }

    const Graph graph = Graph::parse(text);
    for (const Backend& backend : backends()) {
      const Plan plan = backend.plan(pick(2) == 0 ? graph : Graph::parse(graph.to_text()));
      const std::vector<Tensor> inputs = random_inputs_for(backend, plan);
      const std::vector<Tensor> outputs = plan.make_outputs(inputs);
      const CheckReport report = check(plan, inputs, outputs, oracle());
      bool right = report.passed && report.output_errors == std::vector<double>(outputs.size(), 0);

      const Plan original = oracle().plan(graph, {.fuse = false});
      const std::vector<Tensor> expected = run(original, random_inputs_for(oracle(), original));
      for (std::size_t i = 0; i < outputs.size(); ++i)
        right =
            right && outputs[i].to_vector<std::int64_t>() == expected[i].to_vector<std::int64_t>();
      if (!right) RC_FAIL(backend.name() + " is wrong on:\n" + text);
    }
  });
}

}  // namespace
}  // namespace test
