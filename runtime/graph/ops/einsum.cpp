// einsum, from views, sums and batched matmuls.
#include <kbay/nn.hpp>
#include <numeric>

#include "graph/gradient.hpp"

namespace kbay {

using namespace detail;

namespace {

// An ellipsis becomes digits, counted from its last axis, so that such axes broadcast.
constexpr std::string_view kEllipsisLabels = "76543210";

/// A tensor with a label for each axis.
struct Labelled {
  Value value;
  std::string labels;

  [[nodiscard]] bool has(char label) const { return labels.find(label) != std::string::npos; }
  [[nodiscard]] Shape sizes_of(std::string_view wanted) const {
    Shape sizes;
    for (const char label : wanted) sizes.push_back(value.shape()[labels.find(label)]);
    return sizes;
  }
  [[nodiscard]] Value arranged(std::string_view order) const {
    Axes axes;
    for (const char label : order) axes.push_back(static_cast<std::int64_t>(labels.find(label)));
    return permute(value, axes);
  }
  /// One axis for each group of labels.
  [[nodiscard]] Value grouped(const std::vector<std::string>& groups) const {
    Shape shape;
    for (const std::string& group : groups) {
      shape.push_back(1);
      for (const std::int64_t size : sizes_of(group)) shape.back() *= size;
    }
    return reshape(arranged(join(groups, "")), shape);
  }

  void take_diagonals() {
    for (std::size_t second = labels.size(); second-- > 0;) {
      const std::size_t first = labels.find(labels[second]);
      if (first == second) continue;
      const Shape shape = value.shape();
      if (shape[first] != shape[second])
        refuse("einsum: shape mismatch: a repeated label has two sizes in ", shape);
      // Brings the two axes together, and merges them.
      Axes order(shape.size());
      std::iota(order.begin(), order.end(), 0);
      std::rotate(&order[first + 1], &order[second], &order[second] + 1);
      Shape merged = shape;
      merged[first] *= shape[second];
      merged.erase(merged.begin() + static_cast<std::ptrdiff_t>(second));
      value = slice(reshape(permute(value, order), merged), static_cast<std::int64_t>(first), 0,
                    merged[first], shape[first] + 1);
      labels.erase(second, 1);
    }
  }

  void sum_all_but(std::string_view kept) {
    Axes axes;
    const auto is_summed = [&](char label) { return kept.find(label) == std::string::npos; };
    for (std::int64_t axis = 0; axis < std::ssize(labels); ++axis) {
      if (is_summed(labels[axis])) axes.push_back(axis);
    }
    if (!axes.empty()) value = cast(sum(value, axes), value.dtype());
    std::erase_if(labels, is_summed);
  }
};

std::string labels_of(std::string_view term, std::size_t ellipsis_axes) {
  std::string labels(term);
  const std::size_t dots = labels.find("...");
  if (dots != std::string::npos) labels.erase(dots, 3);
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  if (!std::ranges::all_of(labels, is_letter))
    refuse("einsum: ", quote(term), " has more than letters and one '...'");
  if (dots != std::string::npos && ellipsis_axes <= kEllipsisLabels.size())
    labels.insert(dots, kEllipsisLabels.substr(kEllipsisLabels.size() - ellipsis_axes));
  return labels;
}

Labelled labelled(std::string_view term, const Value& operand) {
  const std::size_t rank = operand.shape().size();
  Labelled made{operand, labels_of(term, rank - labels_of(term, 0).size())};
  if (made.labels.size() != rank)
    refuse("einsum: ", quote(term), " does not label each axis of ", operand.shape());
  made.take_diagonals();
  return made;
}

Labelled contracted(Labelled a, Labelled b, const std::string& needed_later) {
  a.sum_all_but(needed_later + b.labels);
  b.sum_all_but(needed_later + a.labels);
  std::string batch;
  std::string left;
  std::string inner;
  std::string right;
  for (const char label : a.labels)
    (!b.has(label) ? left : (needed_later.find(label) != std::string::npos ? batch : inner)) +=
        label;
  for (const char label : b.labels) {
    if (!a.has(label)) right += label;
  }
  Shape shape = a.sizes_of(batch + left);
  for (const std::int64_t size : b.sizes_of(right)) shape.push_back(size);
  const Value first = a.grouped({batch, left, inner});
  const Value second = b.grouped({batch, inner, right});
  return {reshape(inner.empty() ? first * second : matmul(first, second), shape),
          batch + left + right};
}

/// Broadcasts each axis of size 1 to the size that its label has elsewhere.
void broadcast_labels(std::vector<Labelled>& terms) {
  std::map<char, std::int64_t> sizes;
  for (const Labelled& term : terms) {
    for (const char label : term.labels) {
      const std::int64_t own = term.sizes_of({&label, 1})[0];
      std::int64_t& size = sizes.try_emplace(label, own).first->second;
      if (size == 1) size = own;
      if (own != 1 && own != size)
        refuse("einsum: shape mismatch: one label has the sizes ", size, " and ", own);
    }
  }
  for (Labelled& term : terms) {
    Shape shape;
    for (const char label : term.labels) shape.push_back(sizes[label]);
    if (shape != term.value.shape()) term.value = broadcast(term.value, shape);
  }
}

}  // namespace

Value einsum(std::string_view equation, const std::vector<Value>& operands) {
  std::string text(equation);
  std::erase(text, ' ');
  const std::size_t arrow = text.find("->");
  const std::string inputs = text.substr(0, arrow);
  if (std::ranges::count(inputs, ',') + 1 != std::ssize(operands))
    refuse("einsum: ", quote(equation), " is not for ", operands.size(), " operand(s)");
  std::vector<Labelled> terms;
  std::string seen;
  for (std::size_t start = 0; const Value& operand : operands) {
    const std::string term = inputs.substr(start, inputs.find(',', start) - start);
    seen += terms.emplace_back(labelled(term, operand)).labels;
    start += term.size() + 1;
  }
  broadcast_labels(terms);

  const auto is_seen = [&](char label) { return seen.find(label) != std::string::npos; };
  std::string output = arrow == std::string::npos ? "..." : text.substr(arrow + 2);
  for (char label = 'A'; arrow == std::string::npos && label <= 'z'; ++label) {
    if (std::ranges::count(inputs, label) == 1) output += label;
  }
  output = labels_of(output, std::ranges::count_if(kEllipsisLabels, is_seen));
  for (const char label : output) {
    if (!is_seen(label) || std::ranges::count(output, label) > 1)
      refuse("einsum: the result of ", quote(equation), " has a new or repeated label");
  }
  Labelled result = terms[0];
  for (std::size_t next = 1; next < terms.size(); ++next) {
    std::string needed = output;
    for (const Labelled& later : std::span(terms).subspan(next + 1)) needed += later.labels;
    result = contracted(result, terms[next], needed);
  }
  result.sum_all_but(output);
  return result.arranged(output);
}

std::vector<OpDef> detail::einsum_ops() {
  OpDef op = shorthand("einsum", 1, {{"equation", AttributeKind::text}}, [](const Call& call) {
    return Values{einsum(call.attributes.get<std::string>("equation"), call.inputs)};
  });
  op.max_inputs = OpDef::kAny;
  return {op};
}

}  // namespace kbay
