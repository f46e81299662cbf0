// A whole device from a third party's position. It runs only the primitives.
#include "device.hpp"
#include "engines.hpp"

const kbay_plugin* kbay_plugin_entry() {
  using namespace kbay;
  return sdk::plugin<opencl::kGenerated, opencl::kClblast>("opencl", "1.0", "opencl",
                                                           sdk::device<opencl::Device>);
}
