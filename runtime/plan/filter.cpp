#include "plan/filter.hpp"

#include <algorithm>

namespace kbay::detail {
namespace {

/// `wanted` is "name=value", or a name alone for any value.
bool has_knob(std::string_view knobs, std::string_view wanted) {
  return std::ranges::any_of(split(knobs, ','), [&](std::string_view knob) {
    return knob == wanted || knob.substr(0, knob.find('=')) == wanted;
  });
}

std::string lower_case(std::string_view text) {
  std::string lowered(text);
  for (char& c : lowered) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lowered;
}

/// "sm_86", "sm86", "8.6", "86" and "860" are all sm_86.
bool is_architecture(std::string_view written, std::string_view actual) {
  const auto plain = [](std::string_view name) {
    std::string text = lower_case(name);
    std::erase_if(text, [](char c) { return c == '_' || c == '.'; });
    return text.starts_with("sm") ? text.substr(2) : text;
  };
  return plain(written) == plain(actual) ||
         (actual.starts_with("sm_") && plain(written) == plain(actual) + "0");
}

/// `wanted` may omit leading axes along which the operand is broadcast.
bool has_shape(const Region& region, const Node& node, std::size_t input,
               const std::optional<Shape>& wanted) {
  if (!wanted) return true;
  if (input >= node.inputs.size()) return false;
  const TensorSpec& spec = region.tensors[node.inputs[input]].spec;
  const std::ptrdiff_t lead = std::ssize(spec.shape) - std::ssize(*wanted);
  for (std::ptrdiff_t axis = 0; axis < lead; ++axis) {
    if (spec.strides[axis] != 0 && spec.shape[axis] != 1) return false;
  }
  return lead >= 0 && std::equal(wanted->begin(), wanted->end(), spec.shape.begin() + lead,
                                 [](std::int64_t size, std::int64_t actual) {
                                   return size == -1 || size == actual;
                                 });
}

/// Whether `tag` is cudnn-frontend's name for all of the offer's ops, such as
/// "Matmul_ADD_RELU_FWD".
bool is_cudnn_tag(const std::string& tag, const Offer& offer, const Region& region) {
  constexpr std::pair<std::string_view, std::string_view> kRenamed[] = {
      {"silu", "swish"},
      {"cast", "identity"},
      {"maximum", "max"},
      {"minimum", "min"},
      {"sum", "reduction"},
      {"conv2d", "convfwd"},
      {"conv2d_input_grad", "convbwddata"},
      {"conv2d_weight_grad", "convbwdfilter"}};
  const std::string lowered = lower_case(tag);
  std::vector<std::string_view> words = split(lowered, '_');
  std::erase(words, "fwd");
  return offer.name() == "cuda/cudnn" &&
         std::ranges::equal(words, offer.nodes, [&](std::string_view word, int node) {
           const std::string_view op = region.nodes[node].op->name;
           return word == op || std::ranges::count(kRenamed, std::pair(op, word)) > 0;
         });
}

bool blocks(const Erratum& rule, const Offer& offer, const Region& region, const Device& device) {
  if (!selects(rule.engine, offer.name(), offer.knobs)) return false;
  const auto is_meant = [&](int index) {
    const Node& node = region.nodes[index];
    return (node.op->name == rule.operation ||
            (index == 0 && is_cudnn_tag(rule.operation, offer, region))) &&
           has_shape(region, node, 0, rule.input_shape) &&
           has_shape(region, node, 1, rule.filter_shape);
  };
  const auto is_here = [&](const std::string& name) {
    return is_architecture(name, device.info().architecture);
  };
  const std::string cudnn = offer.plugin->library_version("cudnn");
  return std::ranges::any_of(offer.nodes, is_meant) &&
         std::ranges::all_of(
             rule.knobs, [&](const std::string& knob) { return has_knob(offer.knobs, knob); }) &&
         (rule.architectures.empty() || std::ranges::any_of(rule.architectures, is_here)) &&
         rule.plugin_versions.holds(version_of(offer.plugin->status.version)) &&
         (cudnn.empty() || rule.cudnn_versions.holds(version_of(cudnn)));
}

}  // namespace

bool selects(std::string_view selector, std::string_view engine, std::string_view knobs) {
  const std::string_view name = selector.substr(0, selector.find(':'));
  if (name != engine && name != engine.substr(0, engine.find('/'))) return false;
  return std::ranges::all_of(
      split(selector.substr(std::min(name.size() + 1, selector.size())), ','),
      [&](std::string_view knob) { return has_knob(knobs, knob); });
}

std::string rejection_reason(const Offer& offer, const Region& region, const BackendData& backend,
                             const PlanOptions& options) {
  if (options.deterministic && offer.has(KBAY_NOTE_NONDETERMINISTIC))
    return "it is not deterministic";
  if (!options.allow_tf32 && offer.has(KBAY_NOTE_TF32)) return "TF32 is not allowed";
  if (!options.allow_int8 && offer.has(KBAY_NOTE_INT8)) return "int8 is not allowed";
  // Do not filter out the device plugin's own kernel for a primitive: there may be no other.
  const bool is_essential =
      offer.plugin->device_api && offer.nodes.size() == 1 && !region.nodes[0].op->decompose;
  if (options.exact_specials && offer.has(KBAY_NOTE_INEXACT_SPECIALS) && !is_essential &&
      offer.priority != Priority::named)
    return "it may lose a NaN or an infinity";
  for (const std::string& selector : options.exclude) {
    if (selects(selector, offer.name(), offer.knobs)) return "it is excluded";
  }
  if (offer.workspace_bytes > options.max_workspace_bytes.value_or(offer.workspace_bytes))
    return cat("it needs ", describe_bytes(offer.workspace_bytes),
               " of workspace, which is over the ceiling");
  for (const Erratum& rule : backend.errata) {
    if (blocks(rule, offer, region, *backend.device)) return "it is blocked by " + rule.name;
  }
  return !options.accept || options.accept(offer.info(region)) ? ""
                                                               : "the caller does not accept it";
}

}  // namespace kbay::detail
