#include "formulas.hpp"

#include <fmt/format.h>

#include <bit>
#include <cstring>
#include <kbay/sdk/graph.hpp>
#include <map>

namespace kbay::codegen {
namespace {

struct Formula {
  std::string_view op;
  std::string_view real;
  std::string_view integer;
};

constexpr Formula kFormulas[] = {
#define KBAY_POINTWISE(name, operands, rule, rounding, cost, domain, derivatives, parts, real, \
                       integer)                                                                \
  {#name, #real, #integer},
#include <graph/ops/pointwise_table.inc>
#undef KBAY_POINTWISE
};

/// Substitutes the operand and type names into a formula from the pointwise table.
std::string substituted(std::string_view text, kbay_dtype lane,
                        const std::vector<std::string>& inputs) {
  const std::map<std::string_view, std::string> words{{"a", inputs.front()},
                                                      {"b", inputs[inputs.size() / 2]},
                                                      {"c", inputs.back()},
                                                      {"T", name_of(lane)},
                                                      {"U", lane == KBAY_I64 ? "u64" : "u32"}};
  std::string result;
  while (!text.empty()) {
    const auto is_in_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
    const auto length =
        static_cast<std::size_t>(std::ranges::find_if_not(text, is_in_word) - text.begin());
    std::string_view word = text.substr(0, std::max<std::size_t>(length, 1));
    if (word == "TYPED") {
      word = text.substr(0, text.find(')') + 1);
      result +=
          fmt::format("{}_{}", word.substr(length + 1, word.size() - length - 2), name_of(lane));
    } else {
      result += words.contains(word) ? words.at(word) : word;
    }
    text.remove_prefix(word.size());
  }
  return result;
}

/// Wraps an integer expression in a conversion to `dtype`.
std::string narrowed(const std::string& value, kbay_dtype dtype) {
  return dtype == KBAY_BOOL ? fmt::format("({}) != 0", value)
                            : fmt::format("({})({})", name_of(dtype), value);
}

}  // namespace

kbay_dtype compute_dtype_of(kbay_dtype dtype) {
  if (sdk::size_of(dtype) == 8) return dtype;
  return sdk::is_float(dtype) ? KBAY_F32 : KBAY_I32;
}

std::string formula(std::string_view op, kbay_dtype dtype, const std::vector<std::string>& inputs) {
  const auto* const found = std::ranges::find(kFormulas, op, &Formula::op);
  const bool real = sdk::is_float(dtype);
  if (found == std::end(kFormulas) || (real ? found->real : found->integer) == "none") return "";
  const std::string text =
      substituted(real ? found->real : found->integer, compute_dtype_of(dtype), inputs);
  return real ? text : narrowed(text, dtype);
}

std::string conversion(const std::string& input, kbay_dtype from, kbay_dtype to) {
  if (sdk::is_half(to)) return fmt::format("from_{0}(to_{0}((f32){1}))", name_of(to), input);
  if (sdk::is_float(to)) return fmt::format("({}){}", name_of(to), input);
  if (!sdk::is_float(from) || to == KBAY_BOOL) return narrowed(input, to);
  return narrowed(fmt::format("saturate_{}({}, {}, {})", name_of(compute_dtype_of(from)), input,
                              extreme(to, false), extreme(to, true)),
                  to);
}

std::uint64_t bits_of(double value, kbay_dtype lane) {
  return lane == KBAY_F64 ? std::bit_cast<std::uint64_t>(value)
                          : std::bit_cast<std::uint32_t>(static_cast<float>(value));
}

std::uint64_t literal_bits(const kbay_tensor& literal) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, literal.literal, sdk::size_of(literal.dtype));
  return bits;
}

int small_exponent(const sdk::Graph& graph, int node) {
  if (graph.op(node) != "pow") return 0;
  const kbay_tensor& exponent = graph.input(node, 1);
  if (exponent.literal == nullptr || (exponent.dtype != KBAY_F32 && exponent.dtype != KBAY_F64))
    return 0;
  for (const int small : {2, 3}) {
    if (literal_bits(exponent) == bits_of(small, exponent.dtype)) return small;
  }
  return 0;
}

std::string lane_assignment(kbay_dtype dtype, std::string_view words, std::string_view width,
                            std::string_view value) {
  if (sdk::is_half(dtype))
    return fmt::format("set_{}({}, {}, i, {});\n", name_of(dtype), words, width, value);
  return fmt::format("set_lane({}, {}, i, to_{}({}));\n", words, sdk::size_of(dtype),
                     name_of(dtype), value);
}

std::string vector_access(kbay_dtype dtype, std::int64_t width) {
  return fmt::format(
      "typedef {real} Real;\nenum {{ kWidth = {width} }};\n"
      "INLINE void fetch(Real* values, GLOBAL const char* tensor, i64 at) {{\n"
      "  u32 words[4] = {{0}};\n"
      "  load_lanes(words, tensor + at * {size}, {size}, kWidth, 1, kWidth, true);\n"
      "  UNROLL for (int i = 0; i < kWidth; ++i) values[i] = from_{type}(lane(words, {size}, i));\n"
      "}}\n"
      "INLINE void put(GLOBAL char* tensor, i64 at, const Real* values) {{\n"
      "  u32 words[4] = {{0}};\n"
      "  UNROLL for (int i = 0; i < kWidth; ++i) {assignment}"
      "  store_lanes(words, tensor + at * {size}, {size}, kWidth, 1, kWidth, true);\n"
      "}}\n\n",
      fmt::arg("real", name_of(compute_dtype_of(dtype))), fmt::arg("width", width),
      fmt::arg("size", sdk::size_of(dtype)), fmt::arg("type", name_of(dtype)),
      fmt::arg("assignment", lane_assignment(dtype, "words", "kWidth", "values[i]")));
}

std::string element_access(kbay_dtype dtype, std::string_view held_as) {
  return fmt::format(
      "INLINE {held} fetch(GLOBAL const char* tensor, i64 at) {{\n"
      "  return from_{type}(load_bits(tensor + at * {size}, {size}));\n"
      "}}\n"
      "INLINE void put(GLOBAL char* tensor, i64 at, {held} value) {{\n"
      "  store_bits(tensor + at * {size}, {size}, to_{type}(value));\n"
      "}}\n\n",
      fmt::arg("held", held_as), fmt::arg("size", sdk::size_of(dtype)),
      fmt::arg("type", name_of(dtype)));
}

std::string extreme(kbay_dtype dtype, bool highest) {
  if (sdk::is_float(dtype)) return highest ? "from_f32(0x7f800000)" : "from_f32(0xff800000)";
  if (dtype == KBAY_I64) return highest ? "0x7fffffffffffffff" : "(-0x7fffffffffffffff - 1)";
  if (dtype == KBAY_I32) return highest ? "0x7fffffff" : "(-0x7fffffff - 1)";
  if (dtype == KBAY_I8) return highest ? "127" : "-128";
  if (!highest) return "0";
  return dtype == KBAY_U8 ? "255" : "1";
}

}  // namespace kbay::codegen
