// A sample of a complete third-party device plugin. It implements only the primitive ops.
#include "device.hpp"
#include "engines.hpp"

const kbay_plugin* kbay_plugin_entry() {
  using namespace kbay;
  return sdk::plugin<opencl::kGenerated, opencl::kClblast>("opencl", "1.0", "opencl",
                                                           sdk::device<opencl::Device>);
}
