#pragma once

#include "loops.hpp"

namespace kbay::codegen {

/// The size of the struct Item in kernels/common.inc.
constexpr Index kItemBytes = 16;

struct SortedLines {
  Binding input;
  kbay_dtype dtype;
  Loops lines;  ///< with the strides of the input and of the result
  Loop line;    ///< likewise
  Index count;  ///< the leading places that are wanted
  bool descending = false;
};

/// Appends a stable merge sort, and returns where it leaves its Items, one line after another. With
/// a `result`, their places are also written there.
Binding add_sort(Program& program, const SortedLines& sorted, const Binding* result = nullptr);

}  // namespace kbay::codegen
