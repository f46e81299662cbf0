#include "support/support.hpp"

namespace test {
namespace {

/// Runs one step with one gradient, and returns whether it was finite.
bool step(LossScaler& scaler, const Backend& backend, float gradient) {
  const bool finite = scaler.unscale({backend.upload(floats({1, gradient}))}).to_vector<bool>()[0];
  scaler.update();
  return finite;
}

TEST_CASE(
    "by default the scale starts at 1024, doubles after 2000 clean steps, and halves on overflow") {
  for (const Backend& backend : {cpu(), sim()}) {
    LossScaler scaler(backend);
    for (int i = 0; i < 1999; ++i) step(scaler, backend, 1);
    CHECK((scaler.state() == LossScalerState{1024, 1999}));
    CHECK(step(scaler, backend, 1));
    CHECK((scaler.state() == LossScalerState{2048, 0}));
    step(scaler, backend, 1);
    CHECK(!step(scaler, backend, kInf));
    CHECK((scaler.state() == LossScalerState{1024, 0}));
  }
}

TEST_CASE("the scaled loss is f32, and the loss scale stops at its maximum") {
  LossScaler scaler(cpu(), {.growth_interval = 1});
  for (int i = 0; i < 20; ++i) step(scaler, cpu(), 1);
  const Tensor scaled = scaler.scale(floats({2}).to_host(DType::f16));
  CHECK((scaled.dtype() == DType::f32));
  CHECK(values(scaled) == Floats{2 * 65536});
}

TEST_CASE("after 200 overflows LossScaler is at its minimum, weights are unchanged, and it warns") {
  for (const char* name : {"cpu", "sim"}) {
    const Logged logged({.plugin_paths = {plugin_path("sim")}});
    const Backend backend = logged.runtime.backend(name);
    const auto descend = backend.compile([](const Value& w, const Value& g, const Value& finite) {
      return overwrite(w, where(finite, w - g, w));
    });
    const Tensor w = backend.upload(floats({5, 6}));
    LossScaler scaler(backend);
    for (int i = 0; i < 200; ++i) {
      const Tensor gradient = backend.upload(floats({1, kNaN}));
      descend(w, gradient, scaler.unscale({gradient}));
      scaler.update();
    }
    CHECK((scaler.state() == LossScalerState{1, 0, 190}));
    CHECK(values(w) == Floats{5, 6});
    CHECK(*logged.text ==
          "the loss scale is at its floor of 1 and the gradients still overflow, so steps are "
          "being skipped\n");
  }
}

TEST_CASE("a gradient cannot be unscaled twice, but a step may unscale several lists") {
  for (const Backend& backend : {cpu(), sim()}) {
    LossScaler scaler(backend, {.initial_scale = 8});
    const Tensor gradient = backend.upload(floats({16, 16}));
    CHECK_FAILS(scaler.update(), "needs an unscale()");
    CHECK(values(scaler.unscale({backend.upload(floats({kInf}))})) == Floats{0});
    CHECK(values(scaler.unscale({gradient})) == Floats{0});
    CHECK_FAILS(scaler.unscale({gradient}), "unscaled twice");
    CHECK_FAILS(scaler.unscale({gradient.view({1}, {}, 1)}), "unscaled twice");
    CHECK(values(gradient) == Floats{2, 2});
    scaler.update();
    CHECK(values(scaler.unscale({gradient})) == Floats{1});
    CHECK(values(gradient) == Floats{0.5, 0.5});
  }
}

TEST_CASE("the loss scaler's growth counter survives saving and restoring") {
  LossScaler first(cpu(), {.growth_interval = 4});
  for (int i = 0; i < 3; ++i) step(first, cpu(), 1);
  LossScaler second(sim(), {.growth_interval = 4});
  second.restore(first.state());
  step(second, sim(), 1);
  CHECK(second.state().scale == 2048);
  CHECK_FAILS(second.restore({kNaN}), "cannot restore");
}

TEST_CASE("every loss scaler option takes effect, and an invalid one is refused") {
  LossScaler scaler(cpu(), {.initial_scale = 10,
                            .growth_factor = 3,
                            .backoff_factor = 0.25,
                            .growth_interval = 1,
                            .min_scale = 4,
                            .max_scale = 50});
  Floats scales;
  for (const float gradient : {1.0F, 1.0F, kInf, kInf}) {
    step(scaler, cpu(), gradient);
    scales.push_back(values(scaler.scale_tensor())[0]);
  }
  CHECK(scales == Floats{30, 50, 12.5, 4});
  CHECK_FAILS(LossScaler(cpu(), {.initial_scale = 1e6}), "initial_scale");
  CHECK_FAILS(LossScaler(cpu(), {.backoff_factor = 2}), "backoff_factor");
  CHECK_FAILS(LossScaler(cpu(), {.growth_interval = 0}), "growth_interval");
}

TEST_CASE("a warm loss scaler step never synchronizes the device") {
  LossScaler scaler(sim());
  const Tensor gradient = sim().upload(floats({1024 * 1024}));
  const auto whole_step = [&] {
    (void)scaler.scale(gradient);
    scaler.unscale({gradient});
    scaler.update();
  };
  whole_step();
  const std::int64_t before = sim_control().synchronizations;
  whole_step();
  CHECK(sim_control().synchronizations == before);
  CHECK(values(gradient) == Floats{1});
}

}  // namespace
}  // namespace test
