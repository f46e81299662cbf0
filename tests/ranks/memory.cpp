#include "gpt2/modules.hpp"
#include "ranks/fixture.hpp"

namespace test {
namespace {

struct Meter : Allocator {
  void* allocate(std::size_t bytes, std::size_t alignment) noexcept override {
    peak = std::max(peak, live += bytes);
    return std::aligned_alloc(alignment, (bytes + alignment - 1) / alignment * alignment);
  }
  void release(void* memory, std::size_t bytes, std::size_t) noexcept override {
    live -= bytes;
    std::free(memory);
  }

  std::size_t live = 0;
  std::size_t peak = 0;
};

TEST_CASE("a rank holds only its shard plus two gathered units" * doctest::test_suite("host")) {
  using namespace example::gpt2;
  const auto meter = make_shared<Meter>();
  const Backend backend = Ranks({.runtime = {.allocator = meter}}).backend("cpu");
  const Config config(
      {{"n_embd", 192}, {"n_head", 3}, {"vocab_size", 12564}, {"n_positions", 256}});
  MixedPrecisionTrainer trainer(backend, language_model(config), next_token_loss,
                                make_shared<AdamW>(),
                                {.sharding = block_by_block(ShardStrategy::full, DType::f32)});
  const Tensor ids = Tensor::random(DType::i64, {1, 2}, 0, config.vocabulary);
  CHECK(trainer.train_step({ids, ids}).gradients_valid());

  const std::vector<ShardUnit> units = trainer.units();
  REQUIRE(units.size() == 13);
  double whole = 0;
  for (const ShardUnit& unit : units) whole += 16 * static_cast<double>(unit.elements);
  const auto root_and_block =
      static_cast<double>(units.back().gathered_bytes + units[0].gathered_bytes);
  CHECK(static_cast<double>(meter->peak) <= 1.15 * whole / ranks().size() + root_and_block);
  CHECK(static_cast<double>(meter->peak) >= whole / ranks().size());
}

}  // namespace
}  // namespace test
