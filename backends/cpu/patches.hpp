// An implicit im2col: presents an image's patches as the rows of a matrix that is never stored.
#pragma once

#include <ops/image.hpp>

#include "gemm_method.hpp"

namespace kbay::cpu {

/// Each row is one window position, ordered by group, image, height and width. The K dimension is
/// ordered by filter row, filter column and channel within the group.
class Patches : public GatheredRows {
 public:
  struct Positions {
    Index down;
    Index across;
  };

  /// The window's padding may be negative. With `keeps_bf16`, rows are loaded in that dtype.
  Patches(const kbay_tensor& image, const sdk::Window& window, Positions positions, Index groups,
          const Kernels& kernels, bool keeps_bf16 = false);

  void load(void* lanes, Index pitch, const char* a, Index first_row, Index rows, Index k,
            Index depth) const override;
  bool point_at(Product& product, Segment* segments, const char* a, Index first_row,
                Index k) const override;

 private:
  /// Consecutive window positions in one row of the result.
  struct Line {
    char* lanes;
    Index pitch;
    const char* image;
    Index down;
    Index across;
    Index count;
  };

  /// The offset of the image and group that a line of window positions belongs to.
  [[nodiscard]] Index plane_offset(Index line) const;
  void load_line(const Line& line, Index k, Index depth) const;

  kbay_tensor x_;
  sdk::Window window_;
  Positions positions_;
  Index channels_;  // per group
  Index element_;
  Index lane_;
  Load load_;
  bool taps_are_adjacent_;
  // A window is made of contiguous runs of equal length. Empty if it cannot be read in place.
  std::vector<Index> run_offsets_;
  Index run_ = 0;
};

/// The dense HWIO layout for weights.
sdk::Layout outputs_last(const sdk::Graph& graph, int id);
/// Requests `layout` for weights. Constant ones are reordered once, as the packed form `format`.
void ask_for_weights(const sdk::Layout& layout, const char* format, const sdk::Proposal& proposal,
                     sdk::Offer& offer);
/// Weights as a kernel reads them: with the strides of `layout` if they are packed.
kbay_tensor as_read(kbay_tensor weights, const sdk::Layout& layout);
/// Makes the packed form that ask_for_weights requested.
void reorder_weights(const kbay_tensor& original, const char* from, const kbay_tensor& packed,
                     char* to);
/// Requests `layout` in the offer and adds the time of a copy, unless the tensor already has it.
void ask_for(const sdk::Layout& layout, const sdk::Proposal& proposal, sdk::Offer& offer);

}  // namespace kbay::cpu
