// Implements the extension "ranks/1" through a shared folder. It runs no ops.
#include <kbay/sdk/engine.hpp>

#include "ranks/folder_exchange.hpp"

namespace {

using kbay::sdk::guarded;

test::FolderExchange& exchange() {
  static test::FolderExchange only("job");
  return only;
}

kbay_status join(double, const kbay_job** job, kbay_error* error) {
  return guarded(error, [&] {
    static const kbay_job only{
        sizeof only,
        exchange().rank,
        exchange().ranks,
        0,
        nullptr,
        [](void*, const void* own, void* all, std::int64_t bytes, kbay_error* failure) {
          return guarded(failure, [&] { exchange()(own, all, bytes); });
        }};
    *job = &only;
  });
}

constexpr kbay::sdk::Engine kNone{"none", [](const kbay::sdk::Proposal&) {}, nullptr};
constexpr kbay_ranks_api kRanks{sizeof kRanks, join, nullptr};

}  // namespace

const kbay_plugin* kbay_plugin_entry() {
  return kbay::sdk::plugin<kNone>("job", "1", "folder", [](const char* name) -> const void* {
    return std::string_view(name) == KBAY_RANKS_EXTENSION ? &kRanks : nullptr;
  });
}
