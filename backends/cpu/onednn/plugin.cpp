#include "primitive.hpp"

namespace {

constexpr const kbay::sdk::Engine* kEngines[] = {&kbay::onednn::kMatmul, &kbay::onednn::kEltwise};

}  // namespace

const kbay_plugin* kbay_plugin_entry() {
  static constexpr kbay_plugin kPlugin =
      kbay::sdk::make_plugin<kEngines>("onednn", KBAY_VERSION, "cpu");
  return &kPlugin;
}
