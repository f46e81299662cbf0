// Builds a RowProgram, and divides its work among threads. row_kernel.cpp writes its source.
#include "row_program.hpp"

#include <fmt/format.h>

#include <array>
#include <bit>

#include "formulas.hpp"
#include "texts.hpp"

namespace kbay::codegen {
namespace {

constexpr Index kWarp = 32;

/// Must match kernels/row_access.inc.
enum class Access { strided, vectors, staged };

}  // namespace

Index RowProgram::length() const {
  Index length = 1;
  for (const Index axis : axes_) length *= shape_[axis];
  return length;
}

int RowProgram::add(Value value) {
  for (const int input : value.inputs) {
    value.is_scalar = value.is_scalar && values_[input].is_scalar;
    value.pass = std::max(value.pass, values_[input].pass);
  }
  values_.push_back(std::move(value));
  return static_cast<int>(values_.size()) - 1;
}

int RowProgram::read(RowOperand operand) {
  const auto index = static_cast<int>(operands_.size());
  const Index size = sdk::size_of(operand.dtype);
  const std::string bits =
      operand.is_scalar
          ? fmt::format("load_bits(p{0} + (i64)at.offset[{0}] * {1}, {1})", index, size)
          : fmt::format("lane(w{0} + slot * ((kWidth * {1} + 3) / 4), {1}, i)", index, size);
  operands_.push_back(std::move(operand));
  const RowOperand& added = operands_.back();
  return add({.type = name_of(compute_dtype_of(added.dtype)),
              .expression = fmt::format("from_{}({})", name_of(added.dtype), bits),
              .is_scalar = added.is_scalar,
              .operand = index});
}

int RowProgram::literal(kbay_dtype dtype, std::uint64_t bits) {
  literals_.push_back(bits);
  return compute(dtype, fmt::format("from_{}(a.literal[{}])", name_of(dtype), literals_.size() - 1),
                 {});
}

int RowProgram::column() {
  return add(
      {.type = "Index", .expression = "column + i * spacing_of(&a, &at)", .is_scalar = false});
}

int RowProgram::compute(kbay_dtype dtype, std::string expression, std::vector<int> inputs) {
  return add({name_of(compute_dtype_of(dtype)), std::move(expression), std::move(inputs)});
}

int RowProgram::reduce(kbay_dtype dtype, int value, std::string identity, std::string combine) {
  const int result = add({.type = name_of(compute_dtype_of(dtype)),
                          .expression = "",
                          .pass = values_[value].pass + 1});
  reductions_.push_back({result, value, std::move(identity), std::move(combine)});
  return result;
}

int RowProgram::softmax_statistics(int value) {
  const int result = reduce(real_, value, "empty_softmax()", "joined_softmax({0}, {1})");
  values_[result].type = "Softmax";
  return result;
}

void RowProgram::write(int value, RowOperand operand) {
  operand.is_output = true;
  stores_.push_back({value, operands_.size()});
  operands_.push_back(std::move(operand));
}

void RowProgram::write_column_sum(int value, RowOperand operand) {
  column_sums_.emplace_back(value, std::move(operand));
}

Loops RowProgram::loops(bool along_row) const {
  Loops found;
  for (Index axis = 0; axis < std::ssize(shape_); ++axis) {
    if ((std::ranges::count(axes_, axis) > 0) != along_row) continue;
    Loop& loop = found.emplace_back(Loop{shape_[axis]});
    for (const RowOperand& operand : operands_) loop.strides.push_back(operand.strides[axis]);
  }
  return simplified(found, operands_.size(), 0);
}

Index RowProgram::widest() const {
  Index widest = has_column_sums() ? sdk::size_of(real_) : 2;
  for (const RowOperand& operand : operands_)
    widest = std::max(widest, operand.is_scalar ? 0 : sdk::size_of(operand.dtype));
  return widest;
}

Index RowProgram::width() const { return 16 / widest(); }

bool RowProgram::has_aligned_rows(std::size_t operand) const {
  const auto keeps_alignment = [&](const Loop& loop) {
    return loop.strides[operand] % width() == 0;
  };
  return loops(true)[0].strides[operand] == 1 &&
         operands_[operand].alignment >= sdk::size_of(operands_[operand].dtype) * width() &&
         std::ranges::all_of(loops(false), keeps_alignment);
}

bool RowProgram::is_regular() const {
  for (std::size_t i = 0; i < operands_.size(); ++i) {
    if (!operands_[i].is_scalar && !has_aligned_rows(i)) return false;
  }
  return length() >= kWarp * width();
}

RowProgram::Split RowProgram::split(Index held) const {
  constexpr Index kFewRows = 64;  // they leave most of a GPU idle, so each is spread over a block
  const Index vectors = divide_up(length(), width());
  const bool spreads = is_regular() && iterations(loops(false)) <= kFewRows;
  // A warp for each row, or less if it is short; and more only if it would not fit otherwise.
  const auto threads =
      static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(std::clamp<Index>(
          std::max(std::min(vectors, spreads ? kThreads : kWarp), divide_up(length(), held)), 1,
          kThreads))));
  const Index slots = held / width();
  return {threads, is_regular() ? std::min(slots, divide_up(vectors, threads)) : slots};
}

std::vector<Index> RowProgram::choices_of_held() const {
  // In bytes for each thread. More than the first would leave few warps to hide latency, and more
  // than the second would spill.
  constexpr Index kUsualRegisters = 448;
  constexpr Index kMostRegisters = 640;
  constexpr Index kMostStagedBytes = 128;
  if (operands_.empty() || operands_.size() + 2 > Chain::kMaxOperands || loops(true).size() > 1)
    return {};
  const Index arrays =
      std::ranges::count(values_, "Softmax", &Value::type) + std::ssize(column_sums_);
  Index bytes = sdk::size_of(real_) * arrays;
  for (const RowOperand& operand : operands_)
    bytes += operand.is_scalar ? 0 : sdk::size_of(operand.dtype);
  const auto used = [&](Index held) { return split(held).slots * width(); };
  std::vector<Index> choices;
  for (const Index held : is_regular() ? std::array{32, 16, 8} : std::array{16, 8, 32}) {
    if (used(held) * bytes <= kMostRegisters && used(held) * widest() <= kMostStagedBytes &&
        (!has_column_sums() || length() <= held * kThreads))
      choices.push_back(held);
  }
  std::ranges::stable_sort(choices, {}, [&](Index held) {
    return std::pair(length() > held * kThreads, used(held) * bytes > kUsualRegisters);
  });
  return choices;
}

double RowProgram::strided_bytes() const {
  const Loop row = loops(true)[0];
  double bytes = 0;
  for (std::size_t i = 0; i < operands_.size(); ++i) {
    if (std::abs(row.strides[i]) > 1)
      bytes += static_cast<double>(row.size * sdk::size_of(operands_[i].dtype));
  }
  return bytes * static_cast<double>(iterations(loops(false)));
}

Launch RowProgram::finish_column_sums(Index parts) const {
  std::vector<Index> steps(kMostColumnSums);
  std::vector<Index> formats(kMostColumnSums);
  std::vector<Binding> buffers(1 + kMostColumnSums);
  for (std::size_t i = 0; i < column_sums_.size(); ++i) {
    const RowOperand& result = column_sums_[i].second;
    steps[i] = result.strides.back();
    if (sdk::is_half(result.dtype)) formats[i] = result.dtype == KBAY_F16 ? 1 : 2;
    buffers[1 + i] = result.place;
  }
  Arguments arguments(true);
  arguments.put({length(), parts, divide_up(length(), kWarp)});
  arguments.put(steps);
  arguments.put(formats);
  return {
      {"kbay_column_sums", fmt::format("#define ENTRY kbay_column_sums\ntypedef {} ColumnSum;\n{}",
                                       name_of(real_), texts::column_sums)},
      divide_up(length(), kWarp) * std::ssize(column_sums_),
      arguments.bytes(),
      buffers};
}

Program RowProgram::lower(const std::string& kernel_name, Index held) const {
  const Loop row = loops(true)[0];
  const Loops rows = loops(false);
  const auto [threads, slots] = split(held);
  const auto group_shift =
      static_cast<Index>(std::countr_zero(static_cast<std::uint64_t>(threads)));
  const Index block_rows = kThreads >> group_shift;
  // With column sums a block takes several rows in turn, to leave few partial sums.
  constexpr Index kEnoughBlocks = 256;
  constexpr Index kMostTurns = 64;  // bounds the rounding error
  const Index batches = divide_up(iterations(rows), block_rows);
  const Index turns =
      has_column_sums() ? std::clamp<Index>(divide_up(batches, kEnoughBlocks), 1, kMostTurns) : 1;

  std::vector<Access> accesses(operands_.size(), Access::strided);
  for (std::size_t i = 0; i < operands_.size(); ++i) {
    if (operands_[i].is_scalar || row.strides[i] != 1) continue;
    const bool is_dense = block_rows == 1 || (rows.size() == 1 && rows[0].strides[i] == row.size);
    if (has_aligned_rows(i)) {
      accesses[i] = Access::vectors;
    } else if (is_dense) {
      accesses[i] = Access::staged;
    }
  }
  const bool is_interleaved = std::ranges::count(accesses, Access::staged) > 0;

  Loops all = rows;
  all.push_back(row);
  Arguments arguments(needs_wide_index(all));
  for (const std::uint64_t bits : literals_) arguments.put_bits(bits);
  arguments.put_axes(rows, operands_.size());
  for (std::size_t i = 0; i < operands_.size(); ++i) {
    if (is_interleaved && accesses[i] == Access::vectors) accesses[i] = Access::strided;
    arguments.put({row.strides[i], static_cast<Index>(accesses[i])});
  }
  arguments.put({row.size, group_shift, turns, is_interleaved ? 1 : 0});
  arguments.put(divide_up(batches, turns));

  const bool regular = is_regular();
  const bool fits = row.size <= held * kThreads;
  const std::string constants = fmt::format(
      "typedef {0} Real;\ntypedef {0} ColumnSum;\n"
      "enum {{ kWidth = {1}, kSlots = {2}, kWidest = {3}, kLiterals = {4}, kRowFits = {5:d} }};\n"
      "enum {{ kIsRegular = {6:d}, kIsRagged = {7:d}, kGroupShift = {8}, kFullSlots = {9} }};\n",
      name_of(real_), width(), slots, widest(), literals_.size(), fits, regular,
      regular && row.size % width() != 0, regular ? group_shift : 0,
      regular && fits ? row.size / (threads * width()) : 0);
  // Early loads hide their latency behind the reductions. A list is in the cache, unless the rows
  // are few.
  std::vector<bool> loads_first(operands_.size());
  for (std::size_t i = 0; regular && fits && i < operands_.size(); ++i)
    loads_first[i] = slots == 1 || rows[0].strides[i] != 0;
  Launch launch{{kernel_name, entry_macros(kernel_name, operands_.size() + 2) + constants +
                                  arguments.definitions(operands_.size()) + texts::row_access +
                                  texts::row_math + kernel_text(loads_first)},
                divide_up(batches, turns),
                arguments.bytes()};
  for (const RowOperand& operand : operands_) launch.buffers.push_back(operand.place);
  launch.buffers.insert(launch.buffers.end(), {{Binding::kFault}, {Binding::kWorkspace}});
  if (!has_column_sums()) return {{launch}};
  return {{launch, finish_column_sums(launch.blocks)},
          std::ssize(column_sums_) * launch.blocks * row.size * sdk::size_of(real_)};
}

}  // namespace kbay::codegen
