// Where oneDNN is trusted. It has wrong results and crashes in rare shapes, and other ones on each
// processor, so it gets only common shapes, which the sweep of `kbay conform` covers. The same
// limits hold on every processor, and in races. docs/cpu.md states them.
#pragma once

#include <kbay/sdk/graph.hpp>

namespace kbay::onednn {

// Each looks at node 0, and throws sdk::Failure with the limit that it is past.
void require_matmul_domain(const sdk::Graph& graph);
void require_convolution_domain(const sdk::Graph& graph);
void require_eltwise_domain(const sdk::Graph& graph);

}  // namespace kbay::onednn
