// A device and an op with planted bugs that `kbay conform` has to find.
#include "templates/device.hpp"

namespace {

namespace sdk = kbay::sdk;

struct Sloppy : Device {
  using Device::Device;
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): the SDK calls it on this class
  void upload(kbay_buffer to, const void* from, std::int64_t bytes, kbay_stream stream) {
    Device::upload({to.handle, to.offset & ~std::int64_t{3}}, from, bytes, stream);
  }
};

struct Square {
  static constexpr const char* kName = "sloppy.square";
  static constexpr int kInputs = 1;
  static constexpr const char* kCases[] = {"x: f64[5]; y = sloppy.square(x)"};
  static std::vector<sdk::Type> infer(const sdk::Graph& call) {
    return {sdk::type_like(call.input(0))};
  }
  static void reference(const sdk::Call& call) {
    sdk::for_each([](double& y, double x) { y = x * x; }, call.output<double>(),
                  call.input<double>());
  }
  static std::string decompose(const sdk::Graph&) { return "x0 * abs(x0)"; }
  static std::string gradient(const sdk::Graph&) { return "dx0 = dy0 * x0"; }
};

void propose(const sdk::Proposal& proposal) {
  const sdk::Nodes nodes = sdk::match(proposal.graph, {"neg"}, KBAY_F32);
  nodes.empty() ? proposal.decline("it runs neg on f32") : proposal.offer_nodes(nodes);
}

void run(const sdk::Call& call) {
  sdk::for_each([](float& y, float x) { y = -x; }, call.output<float>(), call.input<float>());
}

constexpr sdk::Engine kNeg{"neg", propose, sdk::build<sdk::Function<run>>};

const void* extension(const char* name) {
  const void* const device = sdk::device<Sloppy>(name);
  return device != nullptr ? device : sdk::ops<Square>(name);
}

}  // namespace

const kbay_plugin* kbay_plugin_entry() {
  return sdk::plugin<kNeg>("sloppy", "1", "sloppy", extension);
}
