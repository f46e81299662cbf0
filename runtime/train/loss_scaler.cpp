
#include <kbay/loss_scaler.hpp>
#include <kbay/ops.hpp>
#include <set>

#include "base/access.hpp"
#include "base/message.hpp"
#include "tensor/tensor_data.hpp"
#include "train/scale_rule.hpp"

namespace kbay {

using namespace detail;

namespace {

bool overlaps_any(const MemoryRange& range, const std::set<MemoryRange>& disjoint) {
  const auto next = disjoint.lower_bound(range);
  return (next != disjoint.end() && next->overlaps(range)) ||
         (next != disjoint.begin() && std::prev(next)->overlaps(range));
}

Value scale_loss(const Value& loss, const Value& scale) {
  return (loss.dtype() == DType::f64 ? loss : cast(loss, DType::f32)) * scale;
}

/// The arguments are the gradients, the scale, and whether the step is finite so far.
Value unscale_in_place(const std::vector<Value>& arguments) {
  const std::vector<Value> gradients(arguments.begin(), arguments.end() - 2);
  const Unscaled unscaled = unscale(gradients, arguments[gradients.size()]);
  for (std::size_t i = 0; i < gradients.size(); ++i) overwrite(gradients[i], unscaled.gradients[i]);
  return unscaled.finite * arguments.back();
}

auto advance_scale(const LossScalerOptions& options) {
  return [options](const Value& scale, const Value& clean_steps, const Value& at_floor,
                   const Value& finite) {
    return advance({scale, clean_steps, at_floor}, finite, options).scale;
  };
}

}  // namespace

struct LossScaler::Data {
  Backend backend;
  LossScalerOptions options;
  Function<Tensor> multiply = backend.compile(scale_loss);
  Function<Tensor> divide = backend.compile(unscale_in_place);
  Function<Tensor> advance = backend.compile(advance_scale(options));
  Tensor scale = backend.empty(DType::f32, {});
  Tensor clean_steps = backend.empty(DType::i32, {});
  Tensor overflows_at_floor = backend.empty(DType::i32, {});
  Tensor always = backend.upload(Tensor::from<bool>({true}, {}));

  // The state of the current step. The gradients are kept alive so that their addresses are not
  // reused.
  Tensor finite{};
  std::vector<Tensor> unscaled{};
  std::set<MemoryRange> unscaled_at{};
  MinScaleWarning warning{};

  template <class T>
  void store(const Tensor& tensor, T value) const {
    Device& device = *Access::data(backend)->device;
    device.upload(data_of(tensor).buffer, &value, sizeof value, device.own_stream());
  }

  void end_step() {
    finite = {};
    unscaled.clear();
    unscaled_at.clear();
  }

  std::int32_t report_collapse() {
    const std::int32_t overflows = overflows_at_floor.to_vector<std::int32_t>()[0];
    warning.notice(overflows > 0, options.min_scale, Access::data(backend)->device->host());
    return overflows;
  }
};

LossScaler::LossScaler(const Backend& backend, const LossScalerOptions& options)
    : data_(new Data{backend, validated(options)}) {
  restore({options.initial_scale});
}

LossScaler::LossScaler(LossScaler&&) noexcept = default;
LossScaler& LossScaler::operator=(LossScaler&&) noexcept = default;
LossScaler::~LossScaler() = default;

Tensor LossScaler::scale(const Tensor& loss) const { return data_->multiply(loss, data_->scale); }
Tensor LossScaler::scale_tensor() const { return data_->scale; }

Tensor LossScaler::unscale(const std::vector<Tensor>& gradients) {
  std::set<MemoryRange> places;
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (gradients[i].size() == 0) continue;
    const MemoryRange place = data_of(gradients[i]).range();
    if (overlaps_any(place, data_->unscaled_at) || overlaps_any(place, places)) {
      refuse("LossScaler: gradient ", i,
             " would be unscaled twice in one step; call update() between steps");
    }
    places.insert(place);
  }
  std::vector<Tensor> arguments = gradients;
  arguments.push_back(data_->scale);
  arguments.push_back(data_->finite ? data_->finite : data_->always);
  data_->finite = gradients.empty() ? arguments.back() : data_->divide(arguments);
  data_->unscaled.insert(data_->unscaled.end(), gradients.begin(), gradients.end());
  data_->unscaled_at.merge(places);
  return data_->finite;
}

void LossScaler::update() {
  if (!data_->finite) refuse("LossScaler: update() needs an unscale() in the same step");
  data_->advance(data_->scale, data_->clean_steps, data_->overflows_at_floor, data_->finite);
  data_->end_step();
  if (data_->scale.on_host()) data_->report_collapse();
}

LossScalerState LossScaler::state() const {
  return {data_->scale.to_vector<float>()[0], data_->clean_steps.to_vector<std::int32_t>()[0],
          data_->report_collapse()};
}

void LossScaler::restore(const LossScalerState& state) {
  const LossScalerOptions& options = data_->options;
  if (!(state.scale >= options.min_scale && state.scale <= options.max_scale) ||
      state.clean_steps < 0 || state.overflows_at_floor < 0) {
    refuse("LossScaler: cannot restore a scale of ", static_cast<double>(state.scale), " with ",
           state.clean_steps,
           " clean steps: the scale has to lie between min_scale and max_scale, and no count may "
           "be negative");
  }
  data_->store(data_->scale, state.scale);
  data_->store(data_->clean_steps, std::min(state.clean_steps, options.growth_interval - 1));
  data_->store(data_->overflows_at_floor, state.overflows_at_floor);
  data_->end_step();
}

}  // namespace kbay
