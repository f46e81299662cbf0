// An engine whose name, knobs, decline reason and code are all HTML, to test escaping.
#include <kbay/sdk.hpp>

namespace {

namespace sdk = kbay::sdk;

constexpr const char* kMarkup = "</script><img src=x onerror=document.title=1>";

void propose(const sdk::Proposal& proposal) {
  if (sdk::match(proposal.graph, {"neg"}, KBAY_F32).empty()) return proposal.decline(kMarkup);
  proposal.offer({.seconds = 1, .knobs = kMarkup});
}

void run(const sdk::Call& call) {
  sdk::for_each([](float& y, float x) { y = -x; }, call.output<float>(), call.input<float>());
}

constexpr sdk::Engine kBold{
    "<b>bold</b>", propose, sdk::build<sdk::Function<run>>,
    [](const kbay_step&, const sdk::Listings& listings) { listings.add("<i>", kMarkup); }};

}  // namespace

const kbay_plugin* kbay_plugin_entry() { return sdk::plugin<kBold>("markup", "1", "cpu"); }
