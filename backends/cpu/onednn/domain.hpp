// The shapes for which oneDNN is used. It gives wrong results or crashes on some rare shapes, which
// differ between CPUs, so it gets only the common shapes that the sweep of `kbay conform` covers.
// The same limits hold on every CPU and during autotuning. docs/cpu.md lists them.
#pragma once

#include <kbay/sdk/graph.hpp>

namespace kbay::onednn {

// Each checks node 0, and throws sdk::Failure naming the limit that it violates.
void require_matmul_domain(const sdk::Graph& graph);
void require_convolution_domain(const sdk::Graph& graph);
void require_eltwise_domain(const sdk::Graph& graph);

}  // namespace kbay::onednn
