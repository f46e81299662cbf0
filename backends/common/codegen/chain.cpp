#include "chain.hpp"

#include <fmt/format.h>

#include <kbay/sdk/graph.hpp>

#include "formulas.hpp"

namespace kbay::codegen {
namespace {

std::string variable(int value) { return fmt::format("v{}", value); }

}  // namespace

int Chain::define(kbay_dtype dtype, const std::string& expression) {
  const auto value = static_cast<int>(values_.size());
  values_.push_back(dtype);
  body_ +=
      fmt::format("    const {} v{} = {};\n", name_of(compute_dtype_of(dtype)), value, expression);
  return value;
}

std::string Chain::access(const Operand& operand) {
  const std::size_t index = operands_.size();
  const Index size = sdk::size_of(operand.dtype);
  operands_.push_back(operand);
  loads_ += fmt::format("  u32 w{}[(kWidth * {} + 3) / 4] = {{0}};\n", index, size);
  return fmt::format(
      "w{0}, p{0} + (i64)offset[{0}] * {1}, {1}, kWidth, row->step[{0}], count, full && "
      "row->aligned[{0}]",
      index, size);
}

int Chain::read(const Operand& operand) {
  const std::string arguments = access(operand);
  loads_ += fmt::format("  load_lanes({});\n", arguments);
  return define(operand.dtype, fmt::format("from_{}(lane(w{}, {}, i))", name_of(operand.dtype),
                                           operands_.size() - 1, sdk::size_of(operand.dtype)));
}

int Chain::literal(kbay_dtype dtype, std::uint64_t bits) {
  literals_.push_back(bits);
  return define(dtype, fmt::format("from_{}(literal[{}])", name_of(dtype), literals_.size() - 1));
}

int Chain::apply(std::string_view op, kbay_dtype dtype, const std::vector<int>& inputs) {
  constexpr std::size_t kLongestLabel = 40;
  if (label_.size() < kLongestLabel) label_ += fmt::format("_{}", op);
  std::vector<std::string> names;
  for (const int input : inputs) names.push_back(variable(input));
  const kbay_dtype from = values_[inputs.back()];  // for `where`, inputs[0] is the condition
  return define(dtype, op == "cast" ? conversion(names[0], from, dtype) : formula(op, from, names));
}

void Chain::write(int value, const Operand& operand) {
  stores_ += fmt::format("  store_lanes({});\n", access(operand));
  body_ += fmt::format("    set_lane(w{}, {}, i, to_{}(v{}));\n", operands_.size() - 1,
                       sdk::size_of(operand.dtype), name_of(operand.dtype), value);
}

std::vector<std::uint64_t> Chain::literals() const {
  return literals_.empty() ? std::vector<std::uint64_t>{0} : literals_;
}

Index Chain::width() const {
  // Aim for 16-byte accesses to the narrowest operand, unless that takes too many registers.
  constexpr Index kMostOfOperand = 32;
  constexpr Index kMostOfValue = 64;
  constexpr Index kMostOfAll = 192;
  Index narrowest = 8;
  Index widest = 1;
  Index all = 0;
  for (const Operand& operand : operands_) {
    const Index size = sdk::size_of(operand.dtype);
    narrowest = std::min(narrowest, size);
    widest = std::max(widest, size);
    all += size;
  }
  Index width = std::min(16 / narrowest, kMostOfOperand / widest);
  for (const kbay_dtype dtype : values_)
    width = std::min(width, kMostOfValue / sdk::size_of(compute_dtype_of(dtype)));
  while (width > 1 && width * all > kMostOfAll) width /= 2;
  return width;
}

std::string Chain::visitor(std::optional<int> kept) const {
  return fmt::format(
      "INLINE void visit(CONSTANT u64* literal, CONSTANT Row* row, const Index* offset, int "
      "count,\n"
      "                  BUFFER_PARAMETERS{}) {{\n"
      "  const bool full = count == kWidth;\n"
      "{}  UNROLL for (int i = 0; i < kWidth; ++i) {{\n{}{}  }}\n{}}}\n\n",
      kept ? ", Total* kept" : "", loads_, body_,
      kept ? fmt::format("    kept[i] = v{};\n", *kept) : "", stores_);
}

}  // namespace kbay::codegen
