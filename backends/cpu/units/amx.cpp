// The AMX instructions. They are in assembly, because GCC 12's intrinsics do not declare the memory
// that they read.
#include "units/tile_kernel.hpp"

namespace kbay::cpu {
namespace {

class AmxTiles {
 public:
  explicit AmxTiles(const TileConfig& config) { asm volatile("ldtilecfg %0" ::"m"(config)); }
  AmxTiles(const AmxTiles&) = delete;
  AmxTiles& operator=(const AmxTiles&) = delete;
  ~AmxTiles() { asm volatile("tilerelease"); }

  template <int Tile>
  void zero() {
    asm volatile("tilezero %%tmm%c0" ::"i"(Tile));
  }
  template <int Tile>
  void load(const void* from, Index stride) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(stride), "i"(Tile) : "memory");
  }
  template <int Tile>
  void store(void* to, Index stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(to), "r"(stride), "i"(Tile) : "memory");
  }
  template <class Sum, int C, int A, int B>
  void multiply_add() {
    if constexpr (std::is_integral_v<Sum>) {
      asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(C), "i"(A), "i"(B));
    } else {
      asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(C), "i"(A), "i"(B));
    }
  }
};

}  // namespace

void multiply_with_amx(const PairProduct& product) { multiply_with_tiles<AmxTiles>(product); }
void multiply_int8_with_amx(const Int8Product& product) { multiply_with_tiles<AmxTiles>(product); }

}  // namespace kbay::cpu
