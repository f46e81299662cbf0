// Software models of the instructions, as Intel's manual defines them. With them the kernels of
// the units can be tested on any processor.
#include <array>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "units/tile_kernel.hpp"
#include "units/vector_kernel.hpp"

namespace kbay::cpu {
namespace {

using Row = std::array<std::uint32_t, 16>;

float flushed(float value) { return std::abs(value) < 0x1p-126F ? 0 * value : value; }

/// sum + a * b for one half of two pairs. The product of two bf16 is exact in f64.
float add_product(float sum, std::uint32_t a, std::uint32_t b, int half) {
  const auto factor = [&](std::uint32_t pair) {
    return double{flushed(std::bit_cast<float>(pair >> 16 * half << 16))};
  };
  return flushed(static_cast<float>(flushed(sum) + factor(a) * factor(b)));
}

/// The sum of the products of the bytes of two words.
template <class ByteOfB>
std::uint32_t dot_of_bytes(std::uint32_t a, std::uint32_t b) {
  int sum = 0;
  for (int bit = 0; bit < 32; bit += 8)
    sum += static_cast<std::int8_t>(a >> bit) * static_cast<ByteOfB>(b >> bit);
  return sum;
}

class ModelTiles {
 public:
  explicit ModelTiles(const TileConfig& config) : config_(config) {
    for (int tile = 0; tile < 16; ++tile) {
      const int most_rows = tile < 8 ? 16 : 0;
      require(config.rows[tile] <= most_rows && config.row_bytes[tile] <= 4 * most_rows);
    }
    require(config.palette == 1 && config.start_row == 0);
  }

  template <int Tile>
  void zero() {
    tiles_[Tile] = {};
  }
  template <int Tile>
  void load(const void* from, Index stride) {
    zero<Tile>();
    for (int row = 0; row < config_.rows[Tile]; ++row)
      std::memcpy(&tiles_[Tile][row], static_cast<const char*>(from) + row * stride,
                  config_.row_bytes[Tile]);
  }
  template <int Tile>
  void store(void* to, Index stride) {
    for (int row = 0; row < config_.rows[Tile]; ++row)
      std::memcpy(static_cast<char*>(to) + row * stride, &tiles_[Tile][row],
                  config_.row_bytes[Tile]);
  }

  template <class Sum, int C, int A, int B>
  void multiply_add() {
    static_assert(C != A && C != B && A != B);
    require(config_.rows[C] == config_.rows[A] && config_.row_bytes[C] == config_.row_bytes[B] &&
            config_.row_bytes[A] == 4 * config_.rows[B]);
    std::is_integral_v<Sum> ? tdpbssd(C, A, B) : tdpbf16ps(C, A, B);
  }

 private:
  void tdpbssd(int c, int a, int b) {
    for (int row = 0; row < config_.rows[c]; ++row) {
      for (int k = 0; k < config_.rows[b]; ++k) {
        for (int col = 0; col < config_.row_bytes[c] / 4; ++col)
          tiles_[c][row][col] += dot_of_bytes<std::int8_t>(tiles_[a][row][k], tiles_[b][k][col]);
      }
    }
  }

  /// Sums the even and the odd products apart, and then adds both to c.
  void tdpbf16ps(int c, int a, int b) {
    for (int row = 0; row < config_.rows[c]; ++row) {
      float sums[2][16] = {};
      for (int k = 0; k < 2 * config_.rows[b]; ++k) {
        for (int col = 0; col < 16; ++col)
          sums[k % 2][col] =
              add_product(sums[k % 2][col], tiles_[a][row][k / 2], tiles_[b][k / 2][col], k % 2);
      }
      for (int col = 0; col < config_.row_bytes[c] / 4; ++col) {
        std::uint32_t& total = tiles_[c][row][col];
        total = std::bit_cast<std::uint32_t>(
            flushed(flushed(std::bit_cast<float>(total)) + flushed(sums[0][col] + sums[1][col])));
      }
    }
  }

  /// The processor would raise an exception.
  static void require(bool holds) {
    if (!holds) std::abort();
  }

  TileConfig config_;
  std::array<Row, 16> tiles_[8] = {};
};

template <class Sum>
struct ModelRegister {
  Row lanes;

  static ModelRegister load(const void* from) {
    ModelRegister loaded{};
    std::memcpy(&loaded.lanes, from, sizeof(Row));
    return loaded;
  }
  static ModelRegister broadcast(const void* pair) {
    ModelRegister loaded{};
    for (std::uint32_t& lane : loaded.lanes) std::memcpy(&lane, pair, sizeof lane);
    return loaded;
  }
  void store(Sum* to) const { std::memcpy(to, &lanes, sizeof(Row)); }
  void add(const ModelRegister& other) {
    for (std::size_t i = 0; i < lanes.size(); ++i)
      lanes[i] = std::is_integral_v<Sum>
                     ? lanes[i] + other.lanes[i]
                     : std::bit_cast<std::uint32_t>(std::bit_cast<float>(lanes[i]) +
                                                    std::bit_cast<float>(other.lanes[i]));
  }
  /// VPDPBUSD, or VDPBF16PS, which adds the odd product first.
  [[gnu::noinline]] void add_dot(const ModelRegister& a, const ModelRegister& b) {
    for (std::size_t i = 0; i < lanes.size(); ++i) {
      if constexpr (std::is_integral_v<Sum>) {
        lanes[i] += dot_of_bytes<std::uint8_t>(a.lanes[i], b.lanes[i]);
      } else {
        const float odd = add_product(std::bit_cast<float>(lanes[i]), a.lanes[i], b.lanes[i], 1);
        lanes[i] = std::bit_cast<std::uint32_t>(add_product(odd, a.lanes[i], b.lanes[i], 0));
      }
    }
  }
};

}  // namespace

void multiply_with_amx_model(const PairProduct& product) {
  multiply_with_tiles<ModelTiles>(product);
}

void multiply_with_avx512_model(const PairProduct& product) {
  multiply_with_vectors<ModelRegister<float>>(product);
}

void multiply_int8_with_amx_model(const Int8Product& product) {
  multiply_with_tiles<ModelTiles>(product);
}

void multiply_int8_with_vnni_model(const Int8Product& product) {
  multiply_with_vectors<ModelRegister<std::int32_t>>(product);
}

}  // namespace kbay::cpu
