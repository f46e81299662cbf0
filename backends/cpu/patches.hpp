// The patches of an image as the rows of a matrix, which is never stored.
#pragma once

#include <ops/image.hpp>

#include "gemm_method.hpp"

namespace kbay::cpu {

/// A row is a position of the window, numbered through groups, images, height and width. Along the
/// depth go the kernel's rows, its columns and the group's channels.
class Patches : public GatheredRows {
 public:
  struct Positions {
    Index down;
    Index across;
  };

  /// The window's padding may be negative.
  Patches(const kbay_tensor& image, const sdk::Window& window, Positions positions, Index groups,
          const Kernels& kernels);

  void load(void* lanes, Index pitch, const char* a, Index first_row, Index rows, Index k,
            Index depth) const override;

 private:
  /// Neighbouring positions in one row of the result.
  struct Line {
    char* lanes;
    Index pitch;
    const char* image;
    Index down;
    Index across;
    Index count;
  };

  void load_line(const Line& line, Index k, Index depth) const;

  kbay_tensor x_;
  sdk::Window window_;
  Positions positions_;
  Index channels_;  // in a group
  Index element_;
  Index lane_;
  Load load_;
  bool taps_are_adjacent_;
};

/// Weights as HWIO, without gaps.
sdk::Layout outputs_last(const sdk::Graph& graph, int id);
/// Adds `layout` to the offer, with the time for a copy, unless the tensor already has it.
void ask_for(const sdk::Layout& layout, const sdk::Proposal& proposal, sdk::Offer& offer);

}  // namespace kbay::cpu
