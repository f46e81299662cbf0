#include "heads.hpp"

#include <cudnn.h>

#include <climits>

namespace kbay::cuda::cudnn {
namespace {

using Index = std::int64_t;

constexpr Index kWidestHead = 256;
constexpr Index kLongestGridSide = 65535;

/// Whether this cuDNN and GPU give wrong results for a single query (PyTorch issue 193893).
bool decodes_wrongly(const kbay_device_info& device) {
  const int architecture = architecture_of(device);
  return architecture >= 100 && architecture < 120 && cudnnGetVersion() >= 91900 &&
         cudnnGetVersion() <= 92500;
}

bool has_aligned_rows(const kbay_tensor& tensor) {
  const auto fits = [](Index stride) { return stride > 0 && stride % kVector == 0; };
  return tensor.alignment >= kAlignment && tensor.strides[3] == 1 &&
         std::all_of(tensor.strides, tensor.strides + 3, fits);
}

}  // namespace

int architecture_of(const kbay_device_info& device) {
  return std::stoi(device.architecture + std::string_view("sm_").size());
}

const char* attention_obstacle(const sdk::Graph& graph, const sdk::Attention& op,
                               const std::vector<int>& heads, const kbay_device_info& device) {
  const kbay_tensor& q = graph.tensor(op.q);
  if (architecture_of(device) < 80) return "its attention needs sm_80 or later";
  if (!sdk::is_half(q.dtype)) return "its attention takes f16 and bf16";
  for (const int id : heads) {
    const kbay_tensor& tensor = graph.tensor(id);
    if (tensor.shape[3] % kVector != 0 || tensor.shape[3] > kWidestHead)
      return "a head has to be a multiple of 8 wide, and at most 256";
    if (sdk::element_count(tensor) == 0 || sdk::element_count(tensor) > INT_MAX)
      return "it takes tensors with some elements, and with fewer than 2^31";
  }
  if (std::max(q.shape[0], q.shape[1]) > kLongestGridSide)
    return "it takes at most 65535 heads, and as many in a batch";
  if (static_cast<float>(op.scale) <= 0)
    return "it scales after it masks, so the scale has to be positive";
  if (q.shape[2] == 1 && decodes_wrongly(device))
    return "this cuDNN is reported to be wrong for one query on this GPU";
  if (graph.tensor(op.k).shape[2] == 1) return "it needs more than one key";
  return nullptr;
}

sdk::Offer offer_on_aligned_rows(RelayoutGraph& relayout, const std::vector<int>& heads,
                                 double flops, const kbay_device_info& device) {
  const sdk::Graph graph = relayout.graph();
  for (const int id : heads) {
    if (!has_aligned_rows(graph.tensor(id)))
      relayout.change(sdk::dense_layout(graph, id), kAlignment);
  }
  sdk::Offer offer{.seconds = sdk::estimate_seconds(graph, {0}, flops, device),
                   .layouts = relayout.requests({0})};
  for (const sdk::Layout& layout : offer.layouts)
    offer.seconds += sdk::copy_seconds(graph.tensor(layout.tensor), device);
  return offer;
}

}  // namespace kbay::cuda::cudnn
