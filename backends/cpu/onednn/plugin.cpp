#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "primitive.hpp"

namespace {

constexpr const kbay::sdk::Engine* kEngines[] = {&kbay::onednn::kMatmul, &kbay::onednn::kEltwise,
                                                 &kbay::onednn::kConvolution};

/// Avoids querying oneDNN on an AMX CPU: the query requests AMX permission for the whole process.
dnnl::cpu_isa instruction_set() {
#if defined(__x86_64__)
  unsigned features[4] = {};
  __get_cpuid_count(7, 0, features, features + 1, features + 2, features + 3);
  constexpr unsigned kAmxTile = 1U << 24;
  if ((features[3] & kAmxTile) != 0 && std::getenv("ONEDNN_MAX_CPU_ISA") == nullptr)
    return dnnl::cpu_isa::avx512_core_amx;
#endif
  return dnnl::get_effective_cpu_isa();
}

const char* libraries() {
  static const auto* const text = [] {
    const dnnl::version_t& version = *dnnl::version();
    return new std::string("onednn=" + std::to_string(version.major) + "." +
                           std::to_string(version.minor) + "." + std::to_string(version.patch) +
                           ",isa=" + std::to_string(static_cast<int>(instruction_set())));
  }();
  return text->c_str();
}

}  // namespace

const kbay_plugin* kbay_plugin_entry() {
  static constexpr kbay_plugin kPlugin =
      kbay::sdk::internal::make_plugin<kEngines>("onednn", KBAY_VERSION, "cpu", nullptr, libraries);
  return &kPlugin;
}
