// ONNX Runtime's MatMulNBits. Its codes, scales and zero points are repacked into one tensor, in
// the block format nbits4 or nbits8.
#include <cmath>
#include <cstring>

#include "ops/shapes.hpp"

namespace kbay::onnx {
namespace {

class NBitsWeights {
 public:
  explicit NBitsWeights(const Node& node)
      : node_(node),
        rows_(node.size("N", 1)),
        depth_(node.size("K", 1)),
        bits_(node.size("bits", 1, 4)),
        block_(node.size("block_size", 16)),
        blocks_((depth_ + block_ - 1) / block_),
        used_(std::min(block_, kGroup)),
        groups_((depth_ + used_ - 1) / used_) {
    if (bits_ != 2 && bits_ != 4 && bits_ != 8) unsupported("bits={} is not 2, 4 or 8", bits_);
    if ((block_ & (block_ - 1)) != 0) refuse("block_size={} is not a power of two", block_);
    if (node.given(4)) unsupported("the input g_idx is not supported");
    if (node.dtype(1) != DType::u8) refuse("B has to be uint8");
    require_rows(1, "B", blocks_ * block_ * bits_ / 8);
    require_rows(2, "scales", blocks_);
    if (node.given(3)) require_rows(3, "zero_points", has_packed_zeros() ? zero_bytes() : blocks_);
  }

  /// Gives each group of the weights its 32 elements of `x`. Those that it does not use are zeros.
  [[nodiscard]] Value spread(const Value& x) const {
    if (x.shape().empty() || x.shape().back() != depth_)
      refuse("the last axis of A is not K={}", depth_);
    const std::int64_t count = product(x.shape()) / depth_;
    Value rows = reshape(x, {count, depth_});
    if (groups_ * used_ > depth_) rows = pad(rows, {0, 0}, {0, groups_ * used_ - depth_});
    if (used_ == kGroup) return rows;
    return reshape(pad(reshape(rows, {count, groups_, used_}), {0, 0, 0}, {0, 0, kGroup - used_}),
                   {count, groups_ * kGroup});
  }

  [[nodiscard]] Value values() const {
    return node_.blocks(bits_ == 8 ? BlockFormat::nbits8 : BlockFormat::nbits4,
                        [&] { return repacked(); });
  }

 private:
  static constexpr std::int64_t kGroup = 32;

  void require_rows(std::size_t input, std::string_view name, std::int64_t length) const {
    if (!node_.is_constant(input)) unsupported("{} has to be a constant", name);
    const std::int64_t size = product(node_.shape(input));
    if (size % rows_ != 0 || size / rows_ != length)
      refuse("{} has {} elements, and needs {} for each of N={} rows", name, size, length, rows_);
  }

  [[nodiscard]] bool has_packed_zeros() const { return node_.dtype(3) == DType::u8; }
  [[nodiscard]] std::int64_t zero_bytes() const { return (blocks_ * bits_ + 7) / 8; }

  [[nodiscard]] int code(const std::uint8_t* codes, std::int64_t i) const {
    return codes[i * bits_ / 8] >> (i * bits_ % 8) & ((1 << bits_) - 1);
  }

  [[nodiscard]] std::vector<std::uint8_t> zero_points() const {
    std::vector<std::uint8_t> zeros(rows_ * blocks_, 1 << (bits_ - 1));
    if (!node_.given(3)) return zeros;
    if (has_packed_zeros()) {
      const auto packed = node_.known(3).to_vector<std::uint8_t>();
      for (std::int64_t i = 0; i < std::ssize(zeros); ++i)
        zeros[i] = code(&packed[i / blocks_ * zero_bytes()], i % blocks_);
      return zeros;
    }
    std::ranges::transform(node_.reals(3), zeros.begin(), [&](double zero) {
      if (zero != std::floor(zero) || zero < 0 || zero >= 1 << bits_)
        unsupported("the zero point {} is not a whole number of {} bits", zero, bits_);
      return static_cast<std::uint8_t>(zero);
    });
    return zeros;
  }

  [[nodiscard]] Tensor repacked() const {
    const std::int64_t level_bytes = bits_ == 8 ? kGroup : kGroup / 2;
    const std::int64_t group_bytes = 4 + level_bytes + 2;
    const int offset = bits_ == 8 ? 128 : 0;  // nbits8 is signed
    const Tensor given = node_.known(1).to_host();
    const auto scales = node_.known(2).to_vector<float>();
    const std::vector<std::uint8_t> zeros = zero_points();
    Tensor result = Tensor::empty(DType::u8, {rows_, groups_ * group_bytes});
    auto* to = static_cast<std::uint8_t*>(result.mutable_data());
    std::memset(to, 0, result.size());
    for (std::int64_t row = 0; row < rows_; ++row) {
      const auto* const codes =
          static_cast<const std::uint8_t*>(given.data()) + row * (given.size() / rows_);
      for (std::int64_t first = 0; first < depth_; first += used_, to += group_bytes) {
        const std::int64_t block = row * blocks_ + first / block_;
        const auto level = [&](std::int64_t i) {
          return (i < used_ && first + i < depth_ ? code(codes, first + i) : zeros[block]) - offset;
        };
        std::memcpy(to, &scales[block], 4);
        for (std::int64_t i = 0; i < level_bytes; ++i)
          to[4 + i] = bits_ == 8 ? level(i) : level(i) | level(i + level_bytes) << 4;
        to[4 + level_bytes] = zeros[block] - offset;
      }
    }
    return result;
  }

  const Node& node_;
  std::int64_t rows_;
  std::int64_t depth_;
  std::int64_t bits_;
  std::int64_t block_;   // the elements that share a scale
  std::int64_t blocks_;  // in a row
  std::int64_t used_;    // of a group's elements
  std::int64_t groups_;  // in a row
};

Results matmul_nbits(Node& node) {
  const NBitsWeights weights(node);
  const Value rows = weights.spread(cast(node[0], DType::f32));
  Value y = matmul(rows, transpose(weights.values()));
  if (node.given(5)) y = y + cast(node[5], DType::f32);
  Shape shape = node.shape();
  shape.back() = y.shape()[1];
  return reshape(cast(y, node.dtype()), shape);
}

}  // namespace

Ops nbits_ops() {
  return {{"com.microsoft.MatMulNBits", 6, "K N accuracy_level bits block_size", matmul_nbits}};
}

}  // namespace kbay::onnx
