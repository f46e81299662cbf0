// Runs one case in one layout on each engine under test that makes an offer for it.
#include <numeric>

#include "base/message.hpp"
#include "check/declines.hpp"
#include "conform/kit.hpp"
#include "explore/cost.hpp"
#include "graph/ops/pointwise_table.hpp"

namespace kbay::conform {
namespace {

using detail::cat;
using Status = Verdict::Status;

bool holds(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

std::string selector_of(const StepInfo& step) {
  return step.knobs.empty() ? step.engine : cat(step.engine, ":", step.knobs);
}

class CaseRunner {
 public:
  CaseRunner(const TestTarget& subject, const Case& row, Layout layout)
      : subject_(subject), row_(row), layout_(layout) {
    const Graph graph = graph_of(row);
    text_ = graph.to_text();
    const std::vector<Port> ports = graph.inputs().empty() ? graph.outputs() : graph.inputs();
    type_ = to_string(ports.at(0).spec.dtype);
  }

  Verdict run() {
    constexpr int kMostKnobsTried = 3;
    Verdict verdict = attempt(subject_.coverage ? "" : subject_.plugins[0].name);
    std::map<std::string, int> tries;
    for (const auto& [selector, engine] : std::map(offered_)) {
      if (verdict.status != Status::passed) break;
      if (served_.contains(selector) || ++tries[engine] > kMostKnobsTried) continue;
      if (Verdict forced = attempt(selector); forced.status == Status::failed)
        verdict = std::move(forced);
    }
    // Ops that a device runs through decompositions count as supported.
    if (subject_.coverage || ops_.empty()) add_ops_of_graph();
    for (const std::string& op : ops_) verdict.cells.emplace(op, type_);
    return verdict;
  }

 private:
  Verdict attempt(const std::string& selector) {
    Trial trial{.backend = subject_.backend,
                .oracle = subject_.oracle,
                .against = subject_.against,
                .concurrent = layout_ == Layout::dense && row_.data == Data::normal};
    if (!selector.empty()) trial.options.engines = {selector};
    trial.options.accept = [this](const StepInfo& offer) {
      if (subject_.owns(offer.engine)) offered_[selector_of(offer)] = offer.engine;
      return true;
    };
    subject_.warnings->clear();
    const Outcome outcome = run_trial(trial, row_, layout_);
    if (const std::size_t at = subject_.warnings->find("cannot build "); at != std::string::npos)
      return Verdict::of_fault(subject_.warnings->substr(at, subject_.warnings->size() - at - 1));
    if (!outcome.plan) return unplanned(outcome);

    bool is_served = false;
    bool exact_specials = true;
    const std::vector<detail::Work> works = detail::work_by_step(*outcome.plan);
    for (std::size_t i = 0; const StepInfo& step : outcome.plan->steps()) {
      const DType dtype = works[i++].dtype;
      exact_specials = exact_specials && step.exact_specials;
      if (!subject_.owns(step.engine)) continue;
      is_served = true;
      // A cast may come between the graph's inputs and the plugin's step.
      if (!subject_.coverage && dtype != DType::boolean) type_ = to_string(dtype);
      served_.insert(selector_of(step));
      ops_.insert(step.ops.begin(), step.ops.end());
    }
    if (subject_.against && outcome.code == ErrorCode::unsupported)
      return {Status::declined, outcome.failure};
    if (outcome.code == ErrorCode::data_fault && outcome.failure.starts_with("reference:"))
      return {Status::declined, "the graph is not valid for this data: " + outcome.failure};
    // KBAY_NOTE_INEXACT_SPECIALS excuses only wrong values, whose message starts with the engine's
    // name.
    if (row_.data != Data::normal && !exact_specials && !outcome.code &&
        std::ranges::any_of(outcome.engines, [&](const std::string& engine) {
          return outcome.failure.starts_with(engine);
        }))
      return {Status::declined, "its offer notes that it may mishandle special values"};
    if (!outcome.failure.empty())
      return Verdict::of_fault(
          cat(selector, selector.empty() ? "" : ", when named: ", outcome.failure));
    if (!is_served) return {Status::declined, "it serves no step"};
    return Verdict::of_fault(
        layout_ == Layout::dense ? detail::join(detail::check_declines(*outcome.plan), "; ") : "");
  }

  [[nodiscard]] Verdict unplanned(const Outcome& outcome) const {
    const std::string& reason = outcome.failure;
    const bool is_declined =
        holds(reason, "serves no step") ||
        (outcome.code == ErrorCode::unsupported && (!has_all_types() || lacks_optional_op(reason)));
    const bool misbehaves = holds(reason, "offer rejected") || holds(reason, "propose failed");
    return {is_declined && !misbehaves ? Status::declined : Status::failed, reason};
  }

  /// Whether planning failed at a pointwise op that has no decomposition but is optional, because
  /// it was added after revision 0 of the ABI.
  static bool lacks_optional_op(const std::string& reason) {
    return std::ranges::any_of(detail::kPointwiseRows, [&](const detail::PointwiseRow& row) {
      return !row.has_decomposition && holds(reason, cat("can run ", row.name, "(")) &&
             !is_required_primitive(row.name);
    });
  }

  /// Whether the device supports the graph's dtypes, and those that decompositions introduce.
  [[nodiscard]] bool has_all_types() const {
    if (!subject_.coverage || !subject_.coverage->missing.empty()) return false;
    return std::ranges::none_of(subject_.coverage->declined_types, [&](const std::string& type) {
      return type == "f32" || type == "i64" || type == "bool" || holds(text_, type);
    });
  }

  void add_ops_of_graph() {
    ops_.clear();
    for (const std::string_view line : detail::split(text_, '\n')) {
      const std::size_t call = line.find(" = ");
      const std::size_t open = line.find('(');
      if (call < open && open != std::string_view::npos)
        ops_.emplace(line.substr(call + 3, open - call - 3));
    }
  }

  const TestTarget& subject_;
  const Case& row_;
  Layout layout_;
  std::string text_;
  std::string type_;
  std::map<std::string, std::string> offered_;  // engines, by selector
  std::set<std::string> served_;
  std::set<std::string> ops_;
};

}  // namespace

Verdict examine(const TestTarget& subject, const Case& row, Layout layout) {
  return CaseRunner(subject, row, layout).run();
}

Verdict examine(const TestTarget& subject, const DrawnCase& drawn, bool limits_size) {
  constexpr double kMostElements = 1 << 23;
  double elements = 0;
  try {
    const Graph graph = Graph::parse(drawn.graph);
    for (const std::vector<Port>& ports : {graph.inputs(), graph.outputs()}) {
      for (const Port& port : ports)
        elements += std::accumulate(port.spec.shape.begin(), port.spec.shape.end(), 1.0,
                                    std::multiplies<double>());
    }
  } catch (const Error& error) {
    return {Status::declined, error.what()};
  }
  if (limits_size && elements > kMostElements) return {Status::declined, "it is too large"};
  return examine(subject,
                 {.graph = drawn.graph,
                  .data = drawn.planted ? Data::planted : Data::normal,
                  .seed = drawn.seed},
                 drawn.layout);
}

std::string variant_of(const DrawnCase& drawn) {
  return cat(name_of(drawn.layout), drawn.planted ? "-planted" : "");
}

void add_own_graph_items(std::vector<Item>& items, const TestTarget& subject,
                         const std::string& name, const std::string& graph, std::uint64_t seed) {
  (void)Graph::parse(graph, {}, name);  // an invalid graph is an error, not a declined case
  for (const bool planted : {false, true}) {
    for (const Layout layout : kLayouts) {
      const DrawnCase drawn{graph, layout, planted, seed};
      items.push_back({cat(name, "-", variant_of(drawn)), graph,
                       [&subject, drawn] { return examine(subject, drawn, false); }, true, drawn});
    }
  }
}

void add_graph_items(std::vector<Item>& items, const TestTarget& subject, const std::string& group,
                     const std::vector<Case>& rows) {
  for (int number = 0; const Case& row : rows) {
    ++number;
    for (const Layout layout : layouts_of(row)) {
      items.push_back({cat(group, "-", number, "-", name_of(layout)),
                       cat(row.graph, row.data == Data::special ? "  # with special values" : ""),
                       [&subject, row, layout] { return examine(subject, row, layout); }, true});
    }
  }
}

}  // namespace kbay::conform
