#include "bf16/tile_multiplier.hpp"

#include <ops/knobs.hpp>

#include "loops.hpp"

namespace kbay::cpu {

TileMultiplier::TileMultiplier(const kbay_step& step)
    : kernels_(kernels_for(*step.target)),
      unit_(sdk::knob_among(sdk::read_knobs(step.knobs), "bf16_unit", {0, 1}) == 1
                ? &required_bf16_unit(kernels_)
                : nullptr),
      in_f32_(kernels_.matrix(KBAY_F32).multiply) {}

void TileMultiplier::offer(const sdk::Proposal& proposal, sdk::Offer offer, double flops,
                           Index rows, Index depth) {
  const kbay_device_info& device = *proposal.target.device;
  offer.seconds = sdk::estimate_seconds(proposal.graph, {0}, flops, device);
  proposal.offer(offer);
  if (proposal.graph.input(0).dtype != KBAY_BF16 || rows == 0 || depth == 0) return;
  const Bf16Unit* const unit = bf16_unit(kernels_for(proposal.target));
  if (unit == nullptr) return;
  const auto padding = [](Index size) {
    return static_cast<double>(round_up(size, kPairPanel)) / static_cast<double>(size);
  };
  // A deterministic plan has to make the same choice for any number of rows.
  const double waste = padding(depth) * (is_deterministic(proposal.target) ? 1 : padding(rows));
  offer.seconds = sdk::estimate_seconds(proposal.graph, {0}, flops * waste * unit->cost, device);
  offer.knobs = "bf16_unit=1";
  proposal.offer(offer);
}

void TileMultiplier::operator()(const Product& product, kbay_dtype a_dtype) const {
  if (unit_ == nullptr || product.depth == 0) return in_f32_(product);
  constexpr Index kSide = 2 * kPairPanel;
  constexpr Index kPanelWords = kSide / 2 * kPairPanel;
  alignas(kCacheLine) std::uint16_t a[kSide * kSide];
  alignas(kCacheLine) std::uint32_t b[2 * kPanelWords];
  alignas(kCacheLine) float edge[kSide * kSide];
  const auto pack = kernels_.pairs(KBAY_F32).pack;
  const Load narrow = kernels_.pairs(a_dtype).narrow;

  const auto multiply_rows = [&](Index row, Index col, Index cols, Index k, Index depth) {
    const Index rows = std::min(kSide, product.rows - row);
    const Index padded = round_up(depth, kPairPanel);
    const char* const from = static_cast<const char*>(product.a) +
                             (row * product.a_row + k * product.a_depth) * sdk::size_of(a_dtype);
    const bool has_whole_rows = rows % PairProduct::kRowStep == 0;
    const bool is_in_place =
        a_dtype == KBAY_BF16 && product.a_depth == 1 && has_whole_rows && depth == padded;
    if (depth < padded) std::fill_n(a, rows * kSide, 0);
    if (!is_in_place) narrow(a, kSide, from, {rows, depth, product.a_row, product.a_depth});
    float* const c = static_cast<float*>(product.c) + row * product.c_row + col;
    const bool adds = product.accumulate || k > 0;
    const bool is_whole = has_whole_rows && cols % kPairPanel == 0;
    if (!is_whole && adds) {
      std::fill_n(edge, round_up(rows, PairProduct::kRowStep) * kSide, 0.0F);
      kernels_.copy_rows(edge, 4 * kSide, c, {rows, 4 * cols, 4 * product.c_row, 1});
    }
    unit_->multiply({rows, round_up(cols, kPairPanel), padded,
                     is_in_place ? reinterpret_cast<const std::uint16_t*>(from) : a,
                     is_in_place ? product.a_row : kSide, b, kPanelWords, is_whole ? c : edge,
                     is_whole ? product.c_row : kSide, adds});
    if (!is_whole) kernels_.copy_rows(c, 4 * product.c_row, edge, {rows, 4 * cols, 4 * kSide, 1});
  };
  for (Index col = 0; col < product.cols; col += kSide) {
    const Index cols = std::min(kSide, product.cols - col);
    for (Index k = 0; k < product.depth; k += kSide) {
      const Index depth = std::min(kSide, product.depth - k);
      for (Index across = 0; across < cols; across += kPairPanel) {
        for (Index down = 0; down < depth; down += kPairPanel)
          pack(b + across / kPairPanel * kPanelWords + down / 2 * kPairPanel,
               static_cast<const float*>(product.b) + (k + down) * product.b_depth + col + across,
               {std::min(kPairPanel, depth - down), std::min(kPairPanel, cols - across),
                product.b_depth, 1});
      }
      for (Index row = 0; row < product.rows; row += kSide) multiply_rows(row, col, cols, k, depth);
    }
  }
}

}  // namespace kbay::cpu
