// Built in place of npz.cpp where there is no miniz.
#include "io/formats.hpp"

namespace kbay::detail {
namespace {

[[noreturn]] void absent() {
  fail(ErrorCode::unsupported,
       "this build has no .npz support, because miniz was not found; use .npy or .safetensors");
}

}  // namespace

TensorFile open_npz(const std::string&) { absent(); }
void write_npz(AtomicFile&, const NamedTensors&) { absent(); }

}  // namespace kbay::detail
