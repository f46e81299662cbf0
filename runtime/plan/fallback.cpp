#include "plan/fallback.hpp"

#include "base/access.hpp"
#include "plan/standalone.hpp"
#include "tensor/tensor_data.hpp"

namespace kbay {

using namespace detail;

namespace {

const Plugin& fallback_plugin() {
  static const auto* const plugin = new Plugin{.status = {.name = "fallback"}};
  return *plugin;
}

class FallbackKernel : public Kernel {
 public:
  FallbackKernel(const BackendData& backend, const Region& step)
      : Kernel{backend.device, {}, "fallback/" + backend.fallback->device->name()},
        standalone_(step),
        plan_(planned(standalone_.graph, backend)) {
    handle = reinterpret_cast<kbay_kernel*>(this);
    // No plugin lies between this and the runtime, so it may throw.
    table.run = [](const kbay_kernel* self, const kbay_run* run, kbay_error*) -> kbay_status {
      reinterpret_cast<const FallbackKernel*>(self)->run(*run);
      return KBAY_OK;
    };
  }

 private:
  static Plan planned(const Graph& graph, const BackendData& backend) {
    for (GraphPort& input : Access::data(graph)->inputs) input.port.spec.constant = false;
    return Access::make<Backend>(backend.fallback).plan(graph);
  }

  // Outputs are downloaded too, so that the gaps between their elements keep their contents.
  void run(const kbay_run& run) const {
    const auto downloaded = [&](const std::vector<Port>& ports, const std::vector<int>& ids) {
      std::vector<Tensor> tensors;
      for (std::size_t i = 0; i < ports.size(); ++i) {
        const TensorData& host =
            data_of(tensors.emplace_back(allocate_tensor(nullptr, ports[i].spec)));
        device->download(host.address() + host.extent.begin, start_of(host, run.buffers[ids[i]]),
                         host.extent.bytes(), run.stream);
      }
      return tensors;
    };
    const std::vector<Tensor> outputs = downloaded(plan_.outputs(), standalone_.outputs);
    const std::vector<Tensor> inputs = downloaded(plan_.inputs(), standalone_.inputs);
    Context context(plan_);
    plan_.run(context, inputs, outputs);
    context.synchronize();
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const TensorData& host = data_of(outputs[i]);
      device->upload(start_of(host, run.buffers[standalone_.outputs[i]]),
                     host.address() + host.extent.begin, host.extent.bytes(), run.stream);
    }
  }

  static kbay_buffer start_of(const TensorData& image, kbay_buffer first) {
    return {first.handle, first.offset + image.extent.begin};
  }

  Standalone standalone_;
  Plan plan_;
};

}  // namespace

Offer detail::fallback_offer(const BackendData& backend, const Region& region) {
  constexpr double kSlowdown = 100;
  return {.plugin = &fallback_plugin(),
          .engine = backend.fallback->device->name(),
          .nodes = {0},
          .notes = KBAY_NOTE_LAST_RESORT,
          .seconds = kSlowdown * region.ideal_seconds(0, backend.device->info()),
          .priority = Priority::last_resort};
}

bool detail::is_fallback(const Offer& offer) { return offer.plugin == &fallback_plugin(); }

std::shared_ptr<const Kernel> detail::build_fallback(const BackendData& backend,
                                                     const Region& step) {
  return std::make_shared<FallbackKernel>(backend, step);
}

Backend Backend::with_fallback(const Backend& other) const {
  if (!other.data_->device->is_host())
    refuse("a fallback has to run on the host, and ", other.name(), " does not");
  if (other.data_->device == data_->device) return *this;
  const auto data = std::make_shared<BackendData>(*data_);
  data->fallback = other.data_;
  return Access::make<Backend>(data);
}

}  // namespace kbay
