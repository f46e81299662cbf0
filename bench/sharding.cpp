// The Kernelbay worker for sharding.py.
// usage: bench-sharding FOLDER single|full|grad-op|none
#include <chrono>
#include <fstream>
#include <iostream>

#include "gpt2/modules.hpp"

namespace {

using namespace example;

void serve(const Path& folder, const std::string& mode) {
  using enum kbay::ShardStrategy;
  kbay::TrainerOptions options{.learning_rate = 1e-4, .read_weight = gpt2::weight_reader(folder)};
  std::optional<kbay::Ranks> ranks;
  if (mode != "single") {
    ranks.emplace(kbay::RanksOptions{{.threads = 1}});
    options.sharding = gpt2::block_by_block(mode == "full"   ? full
                                            : mode == "none" ? none
                                                             : grad_op,
                                            kbay::DType::f32);
  }
  const kbay::Backend cpu =
      ranks ? ranks->backend("cpu") : kbay::Runtime({.threads = 2}).backend("cpu");
  const int rank = ranks ? ranks->rank() : 0;
  const kbay::Tensor ids = kbay::load_tensor(folder / "input.npy");
  const std::int64_t rows = ids.shape()[0] / (ranks ? ranks->size() : 1);
  const std::int64_t length = ids.shape()[1];
  const auto from = [&](std::int64_t first) {
    return ids.view({rows, length - 1}, {length, 1}, rank * rows * length + first).to_host();
  };

  const std::int64_t idle = resident_bytes("VmRSS:");
  const auto model =
      gpt2::language_model(gpt2::Config(Json::parse(read_file(folder / "config.json"))));
  kbay::MixedPrecisionTrainer trainer(cpu, model, gpt2::next_token_loss,
                                      std::make_shared<kbay::AdamW>(), options);
  std::ifstream turns(folder / (mode + "." + std::to_string(rank)));
  for (std::string line; std::getline(turns, line);) {
    const auto start = std::chrono::steady_clock::now();
    const float loss = trainer.train_step({from(0), from(1)}).loss();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    std::cout << Json{{"seconds", taken.count()},
                      {"loss", loss},
                      {"peak", resident_bytes("VmHWM:") - idle}}
                         .dump() +
                     "\n"
              << std::flush;
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) return 2;
  serve(argv[1], argv[2]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
