#include "chain.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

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

int Chain::read(const Operand& operand) {
  operands_.push_back(operand);
  reads_.push_back(true);
  return define(operand.dtype,
                fmt::format("from_{}(lane(words->w{}, {}, i))", name_of(operand.dtype),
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
  operands_.push_back(operand);
  reads_.push_back(false);
  body_ += "    " + lane_assignment(operand.dtype, fmt::format("w{}", operands_.size() - 1),
                                    "width", variable(value));
}

std::vector<std::uint64_t> Chain::literals() const {
  return literals_.empty() ? std::vector<std::uint64_t>{0} : literals_;
}

// One 16-byte access for the widest operand. If it took two, each would use half of every sector.
Index Chain::width() const {
  constexpr Index kMostOfValue = 64;
  constexpr Index kMostOfAll = 192;
  Index widest = 1;
  Index all = 0;
  for (const Operand& operand : operands_) {
    widest = std::max(widest, sdk::size_of(operand.dtype));
    all += sdk::size_of(operand.dtype);
  }
  Index width = 16 / widest;
  for (const kbay_dtype dtype : values_)
    width = std::min(width, kMostOfValue / sdk::size_of(compute_dtype_of(dtype)));
  while (width > 1 && width * all > kMostOfAll) width /= 2;
  return width;
}

Index Chain::input_words() const {
  Index words = 0;
  for (std::size_t i = 0; i < operands_.size(); ++i)
    words += reads_[i] ? divide_up(width() * sdk::size_of(operands_[i].dtype), 4) : 0;
  return words;
}

std::string Chain::functions(std::optional<int> kept,
                             const std::vector<std::size_t>& staged) const {
  std::string fields;
  std::string loads;
  std::string results;
  std::string stores;
  for (std::size_t i = 0; i < operands_.size(); ++i) {
    const Index size = sdk::size_of(operands_[i].dtype);
    const std::string array = fmt::format("  u32 w{}[(kWidth * {} + 3) / 4]", i, size);
    const std::string access = fmt::format(
        "w{0}, p{0} + (i64)offset[{0}] * {1}, {1}, width, step_of(row, {0}), count,\n"
        "             is_whole(row, {0}, width, count));\n",
        i, size);
    if (reads_[i]) {
      fields += array + ";\n";
      if (std::ranges::count(staged, i) == 0) loads += "  load_lanes(words->" + access;
    } else {
      results += array + " = {0};\n";
      stores += "  store_lanes(" + access;
    }
  }
  return fmt::format(
      "typedef struct {{\n  u32 unused;\n{fields}}} Words;\n\n"
      "INLINE void load_slot(Words* words, {slot}) {{\n{loads}}}\n\n"
      "INLINE void finish_slot(const Words* words, CONSTANT u64* literal, {slot}{kept}) {{\n"
      "{results}  UNROLL for (int i = 0; i < width; ++i) {{\n{body}{keeping}  }}\n{stores}}}\n\n",
      fmt::arg("slot",
               "CONSTANT Row* row, const Index* offset, int width, int count, BUFFER_PARAMETERS"),
      fmt::arg("fields", fields), fmt::arg("loads", loads), fmt::arg("results", results),
      fmt::arg("kept", kept ? ", Total* kept" : ""), fmt::arg("body", body_),
      fmt::arg("keeping", kept ? fmt::format("    kept[i] = v{};\n", *kept) : ""),
      fmt::arg("stores", stores));
}

std::string entry_macros(const std::string& name, std::size_t count) {
  std::vector<std::string> buffers;
  std::vector<std::string> places;
  for (std::size_t i = 0; i < count; ++i) {
    buffers.push_back(fmt::format("p{}", i));
    places.push_back(fmt::format("PLACE(p{0}, {0})", i));
  }
  return fmt::format(
      "#define ENTRY {}\n#define BUFFERS {}\n#define BUFFER_PARAMETERS GLOBAL char* {}\n"
      "#define PLACE_BUFFERS {}\n",
      name, fmt::join(buffers, ", "), fmt::join(buffers, ", GLOBAL char* "),
      fmt::join(places, "; "));
}

}  // namespace kbay::codegen
