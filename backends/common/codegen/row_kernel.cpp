// Writes the source of a RowProgram's kernel, on the helpers of kernels/row_access.inc.
#include <fmt/format.h>

#include "formulas.hpp"
#include "row_program.hpp"

namespace kbay::codegen {
namespace {

using Value = RowProgram::Value;
using Reduction = RowProgram::Reduction;

std::string definition(const std::vector<Value>& values, int value, std::string_view indent) {
  return fmt::format("{}const {} {} = {};\n", indent, values[value].type, RowProgram::name(value),
                     values[value].expression);
}

std::string words_of(std::size_t operand, kbay_dtype dtype) {
  return fmt::format("u32 w{}[kSlots * ((kWidth * {} + 3) / 4)]", operand, sdk::size_of(dtype));
}

std::string tile_call(std::string_view function, std::size_t operand, kbay_dtype dtype,
                      std::string_view tile = "tile") {
  return fmt::format("{0}(w{1}, p{1}, {1}, {2}, &a, &at, {3}, stage);\n", function, operand,
                     sdk::size_of(dtype), tile);
}

std::string combined(const Reduction& reduction, const std::string& a, const std::string& b) {
  return fmt::format(fmt::runtime(reduction.combine), a, b);
}

/// The parts of one pass, by where they go.
struct Pass {
  std::string_view unroll;  // for the loops over a group
  std::string before_tiles{};
  std::string before_slots{};
  std::string for_element{};
  std::string after_slots{};
  std::string shuffles{};
  std::string to_shared{};
  std::string from_shared{};

  // Each tile has a total of its own, which limits rounding error.
  void add(const Reduction& reduction, const std::string& type) {
    const std::string total = RowProgram::name(reduction.result);
    const std::string term = RowProgram::name(reduction.input);
    const std::string part = "part_" + total;
    const bool is_softmax = type == "Softmax";
    before_tiles += fmt::format("    {} {} = {};\n", type, total, reduction.identity);
    if (is_softmax) {
      before_slots += fmt::format(
          "      Real {0}[kHeld];\n      UNROLL for (int i = 0; i < kHeld; ++i) {0}[i] = {1};\n",
          part, extreme(KBAY_F32, false));
      for_element +=
          fmt::format("          if (i < count) {}[slot * kWidth + i] = {};\n", part, term);
    } else {
      before_slots += fmt::format("      {} {} = {};\n", type, part, reduction.identity);
      for_element +=
          fmt::format("          if (i < count) {} = {};\n", part, combined(reduction, part, term));
    }
    const std::string of_tile = is_softmax ? "softmax_of(" + part + ")" : part;
    after_slots += fmt::format("      {} = kRowFits ? {} : ({})({});\n", total, of_tile, type,
                               combined(reduction, total, of_tile));
    const std::string joined = combined(reduction, total, "other");
    shuffles += fmt::format(
        "      {{\n        const {} other = {}({}, lanes);\n        {} = {};\n      }}\n", type,
        is_softmax ? "shuffled_softmax" : "SHUFFLE_XOR", total, total, joined);
    to_shared += fmt::format(
        "      SHARED {1} warps_{0}[kWarps];\n"
        "      if (THREAD % WARP == 0) warps_{0}[THREAD / WARP] = {0};\n",
        total, type);
    from_shared += fmt::format(
        "      {0} = warps_{0}[first_warp];\n"
        "      {3} for (int warp = 1; warp < at.group / WARP; ++warp) {{\n"
        "        const {1} other = warps_{0}[first_warp + warp];\n        {0} = {2};\n      }}\n",
        total, type, joined, unroll);
  }

  [[nodiscard]] std::string text(const std::string& values) const {
    if (for_element.empty()) return "";
    std::string loop = fmt::format(
        "{}    NO_UNROLL for (Index tile = 0; tile < (kRowFits ? 1 : a.length); tile += kHeld * "
        "kThreads) {{\n"
        "{}      UNROLL for (int slot = 0; slot < kSlots; ++slot) {{\n"
        "        const Index column = column_of(&a, &at, tile, slot);\n"
        "        const int count = count_in(&a, &at, slot, column);\n"
        "        if (count == 0) continue;\n"
        "        UNROLL for (int i = 0; i < kWidth; ++i) {{\n{}{}        }}\n      }}\n{}    }}\n",
        before_tiles, before_slots, values, for_element, after_slots);
    if (shuffles.empty()) return loop;
    return fmt::format(
        "{}    {} for (int lanes = 1; lanes < at.group && lanes < WARP; lanes *= 2) {{\n{}  "
        "  }}\n"
        "    if (at.group > WARP) {{\n{}      BARRIER();\n"
        "      const int first_warp = (THREAD - at.member) / WARP;\n{}    }}\n",
        loop, unroll, shuffles, to_shared, from_shared);
  }
};

}  // namespace

// Values of elements are computed again in each pass that needs them, from the loaded words.
std::string RowProgram::pass_text(int pass, std::vector<bool>& is_loaded) const {
  Pass parts{is_regular() ? "UNROLL" : "NO_UNROLL"};
  std::vector<bool> is_needed(values_.size());
  for (const Reduction& reduction : reductions_) {
    if (values_[reduction.input].pass != pass) continue;
    is_needed[reduction.input] = true;
    parts.add(reduction, values_[reduction.result].type);
  }
  for (const auto& [value, operand] : stores_) {
    const kbay_dtype dtype = operands_[operand].dtype;
    if (values_[value].pass != pass || operands_[operand].is_scalar) continue;
    is_needed[value] = true;
    parts.before_slots += "      " + words_of(operand, dtype) + " = {0};\n";
    const std::string words =
        fmt::format("w{} + slot * ((kWidth * {} + 3) / 4)", operand, sdk::size_of(dtype));
    parts.for_element += "          " + lane_assignment(dtype, words, "kWidth", name(value));
    parts.after_slots += "      " + tile_call("write_tile", operand, dtype);
  }
  for (std::size_t sum = 0; sum < column_sums_.size(); ++sum) {
    const int value = column_sums_[sum].first;
    if (values_[value].pass != pass) continue;
    is_needed[value] = true;
    parts.for_element +=
        fmt::format("          if (i < count && at.is_active) sums[{}][slot * kWidth + i] += {};\n",
                    sum, name(value));
  }

  std::string scalars;
  std::string elements;
  for (int value = static_cast<int>(values_.size()); value-- > 0;) {
    const Value& own = values_[value];
    if (own.is_scalar && own.pass == pass && !own.expression.empty())
      scalars.insert(0, definition(values_, value, "    "));
    if (own.is_scalar || !is_needed[value]) continue;
    elements.insert(0, definition(values_, value, "          "));
    for (const int input : own.inputs) is_needed[input] = true;
    if (own.operand < 0) continue;
    parts.before_slots.insert(
        0, (is_loaded[own.operand] ? "      if (!kRowFits) " : "      ") +
               tile_call("read_tile", own.operand, operands_[own.operand].dtype));
    is_loaded[own.operand] = true;
  }
  return scalars + parts.text(elements);
}

std::string RowProgram::kernel_text(std::vector<bool> is_loaded) const {
  std::string body;
  for (std::size_t i = 0; i < operands_.size(); ++i) {
    if (operands_[i].is_scalar || operands_[i].is_output) continue;
    body += "    " + words_of(i, operands_[i].dtype) + ";\n";
    if (is_loaded[i]) body += "    " + tile_call("read_tile", i, operands_[i].dtype, "0");
  }
  for (int pass = 0; pass <= std::ranges::max(values_, {}, &Value::pass).pass; ++pass)
    body += pass_text(pass, is_loaded);
  for (const auto& [value, operand] : stores_) {
    const kbay_dtype dtype = operands_[operand].dtype;
    if (!operands_[operand].is_scalar) continue;
    body += fmt::format(
        "    if (at.is_active && at.member == 0)\n"
        "      store_bits(p{0} + (i64)at.offset[{0}] * {1}, {1}, to_{2}({3}));\n",
        operand, sdk::size_of(dtype), name_of(dtype), name(value));
  }
  return fmt::format(
      "\nKERNEL ENTRY(BY_VALUE(Arguments) a, BUFFER_PARAMETERS) {{\n"
      "  enum {{ kSums = {sums} }};\n"
      "  SHARED uint4 staged[kHeld * kThreads * kWidest / 16 + 1];\n"
      "  IN_SHARED char* const stage = (IN_SHARED char*)staged;\n"
      "  GLOBAL char* const fault = p{fault};\n"
      "  ColumnSum sums[kSums > 0 ? kSums : 1][kHeld] = {{{{0}}}};\n"
      "  NO_UNROLL for (Index turn = 0; turn < (kSums > 0 ? a.turns : 1); ++turn) {{\n"
      "    const Index first_row = ((Index)BLOCK * a.turns + turn) * (kThreads >> "
      "group_shift(&a));\n"
      "    if (first_row >= a.rows.count) break;\n"
      "    if (turn > 0 && group_shift(&a) > 5) BARRIER();  // the warps' totals are written "
      "again\n"
      "    Position at;\n    find_row(&at, &a, first_row);\n{body}  }}\n"
      "  UNROLL for (int i = 0; i < kSums; ++i) {{\n"
      "    const i64 part = (i64)i * a.blocks + BLOCK;\n"
      "    write_partial_sums(sums[i], (GLOBAL ColumnSum*)p{partial} + part * a.length, &a, "
      "stage);\n"
      "  }}\n}}\n",
      fmt::arg("sums", column_sums_.size()), fmt::arg("fault", operands_.size()),
      fmt::arg("partial", operands_.size() + 1), fmt::arg("body", body));
}

}  // namespace kbay::codegen
