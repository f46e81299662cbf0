#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "training/fixture.hpp"

namespace test {
namespace {

MixedPrecisionTrainer trainer_on(const Backend& backend, std::uint64_t seed = 0,
                                 std::int64_t accumulation = 2) {
  return {backend,
          nn::sequential(perceptron(0.2), make_shared<nn::BatchNorm>(4)),
          mse_loss,
          make_shared<AdamW>(),
          {.precision = DType::f16,
           .learning_rate = 0.01,
           .loss_scaling = LossScalerOptions{.growth_interval = 2},
           .accumulation_steps = accumulation,
           .seed = seed,
           .plan = {.deterministic = true}}};
}

/// Returns each step's loss and loss scale, followed by the final weights.
Floats train_until(MixedPrecisionTrainer& trainer, std::int64_t steps) {
  Floats history;
  while (trainer.steps() < steps) {
    const StepMetrics metrics = trainer.train_step(batch(trainer.steps()));
    history.insert(history.end(), {metrics.loss(), metrics.loss_scale()});
  }
  for (const float weight : all_weights(trainer)) history.push_back(weight);
  return history;
}

TEST_CASE("a resumed run is bitwise equal to an uninterrupted one, even mid-accumulation") {
  const TemporaryFolder folder;
  const std::string path = folder.path("state.safetensors");
  for (const Backend& backend : {cpu(), sim()}) {
    for (const std::int64_t saved_at : {0, 2, 3}) {
      MixedPrecisionTrainer unbroken = trainer_on(backend);
      unbroken.set_learning_rate(0.02);
      train_until(unbroken, saved_at);
      unbroken.save(path, {{"cursor", floats({7})}});
      MixedPrecisionTrainer resumed = trainer_on(backend, 99);
      train_until(resumed, saved_at == 2 ? 1 : 0);
      CHECK(values(resumed.load(path).at("cursor")) == Floats{7});
      CHECK(train_until(resumed, 9) == train_until(unbroken, 9));
    }
  }
}

TEST_CASE("the loss scale's growth counter survives a checkpoint") {
  const TemporaryFolder folder;
  const auto make = [] {
    return MixedPrecisionTrainer(cpu(), perceptron(), mse_loss, make_shared<Sgd>(),
                                 {.loss_scaling = LossScalerOptions{.growth_interval = 4}});
  };
  MixedPrecisionTrainer first = make();
  train_until(first, 3);
  first.save(folder.path("c.safetensors"));
  MixedPrecisionTrainer second = make();
  second.load(folder.path("c.safetensors"));
  CHECK(second.train_step(batch(0)).loss_scale() == 1024);
  CHECK(second.train_step(batch(0)).loss_scale() == 2048);
}

TEST_CASE("a kill during a save leaves the last checkpoint intact") {
  const TemporaryFolder folder;
  const std::string path = folder.path("state.safetensors");
  MixedPrecisionTrainer unbroken = trainer_on(cpu());
  train_until(unbroken, 2);
  unbroken.save(path);
  const Floats rest = train_until(unbroken, 6);
  for (const rlim_t written :
       {rlim_t{4}, rlim_t{1000}, rlim_t{std::filesystem::file_size(path) - 1}}) {
    const pid_t child = fork();
    if (child == 0) {
      const rlimit limit{written, written};
      (void)std::signal(SIGXFSZ, [](int) { (void)std::raise(SIGKILL); });
      setrlimit(RLIMIT_FSIZE, &limit);
      error_of([&] { unbroken.save(path); });
      _exit(0);
    }
    int status = 0;
    waitpid(child, &status, 0);
    CHECK((WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
    MixedPrecisionTrainer resumed = trainer_on(cpu());
    resumed.load(path);
    CHECK(train_until(resumed, 6) == rest);
  }
}

TEST_CASE("a mismatched checkpoint is refused, and changes nothing") {
  const TemporaryFolder folder;
  const std::string path = folder.path("state.safetensors");
  MixedPrecisionTrainer other = trainer_on(cpu(), 1);
  train_until(other, 1);
  other.save(path);
  CHECK_FAILS(other.save(folder.path("state.npz")), "has to end in .safetensors");
  CHECK_FAILS(trainer_on(cpu(), 0, 1).load(path), "accumulated");
  const NamedTensors good = load_tensors(path);
  MixedPrecisionTrainer trainer = trainer_on(cpu());
  const Floats before = all_weights(trainer);
  const auto spoil = [&](const std::string& name, const Tensor& value) {
    NamedTensors changed = good;
    value ? void(changed[name] = value) : void(changed.erase(name));
    save_tensors(path, changed);
    trainer.load(path);
  };
  CHECK_FAILS(spoil("kbay_checkpoint_version", {}), "not a checkpoint");
  CHECK_FAILS(spoil("kbay_checkpoint_version", Tensor::from(Integers{2}, {})), "it has version 2");
  CHECK_FAILS(spoil("optimizer/1.bias/exp_avg", {}), "it has no 'optimizer/1.bias/exp_avg'");
  CHECK_FAILS(spoil("accumulated/1.bias", {}), "accumulated");
  CHECK_FAILS(spoil("weights/1.bias", floats({1})), "is f32[1] there, and f32[4] here");
  CHECK_FAILS(spoil("weights/2.bias", floats({1})), "no place for 'weights/2.bias'");
  CHECK_FAILS(spoil("scaler/scale", floats({kNaN}, {})), "out of range");
  CHECK(all_weights(trainer) == before);
  CHECK(trainer.steps() == 0);
}

TEST_CASE("a checkpoint of version 1 still loads") {
  const auto whole = [](std::int64_t number) { return Tensor::from(Integers{number}, {}); };
  const TemporaryFolder folder;
  save_tensors(folder.path("v1.safetensors"),
               {{"kbay_checkpoint_version", whole(1)},
                {"weights/weight", floats({5})},
                {"optimizer/weight/momentum_buffer", floats({4})},
                {"accumulated/weight", floats({8})},
                {"accumulated_steps", whole(1)},
                {"steps", whole(7)},
                {"updates", whole(3)},
                {"seed", whole(0)},
                {"learning_rate", floats({0.25}, {})},
                {"scaler/scale", floats({8}, {})},
                {"scaler/clean_steps", whole(3).to_host(DType::i32)},
                {"scaler/overflows_at_floor", whole(0).to_host(DType::i32)}});
  for (const DType precision : {DType::f16, DType::bf16}) {  // bf16 has a loss scale of 1
    MixedPrecisionTrainer trainer(cpu(), make_shared<Gain>(), {},
                                  make_shared<Sgd>(SgdOptions{.momentum = 0.5}),
                                  {.precision = precision, .accumulation_steps = 2});
    trainer.load(folder.path("v1.safetensors"));
    trainer.train_step({floats({3})});
    CHECK(all_weights(trainer) == Floats{4});
    CHECK(trainer.steps() == 8);
  }
}

TEST_CASE("a checkpoint of version 1 resumes mid-accumulation") {
  const auto make = [] {
    return MixedPrecisionTrainer(cpu(), make_shared<Gain>(), mse_loss, make_shared<AdamW>(),
                                 {.learning_rate = 0.1, .accumulation_steps = 2});
  };
  const auto step = [](MixedPrecisionTrainer& trainer) {
    trainer.train_step({floats({static_cast<float>(trainer.steps() + 1)}), floats({7})});
  };
  MixedPrecisionTrainer unbroken = make();
  while (unbroken.steps() < 4) step(unbroken);

  MixedPrecisionTrainer resumed = make();
  const std::filesystem::path tests = std::filesystem::path(__FILE__).parent_path().parent_path();
  CHECK(values(resumed.load(tests / "release/formats/checkpoint_v1.safetensors").at("mine")) ==
        Floats{5});
  CHECK(resumed.steps() == 3);
  step(resumed);
  CHECK(max_abs_diff(all_weights(resumed), all_weights(unbroken)) < 1e-6);
}

}  // namespace
}  // namespace test
