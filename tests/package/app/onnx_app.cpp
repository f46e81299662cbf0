#include <cstdio>
#include <kbay/kbay.hpp>
#include <kbay/onnx.hpp>

int main(int, char** argv) try {
  const kbay::Model model = kbay::load_onnx(kbay::Runtime().backend("cpu"), argv[1]);
  const kbay::NamedTensors out = model.run({{"x", kbay::Tensor::from<float>({3}, {1})}});
  std::printf("%g\n", out.at("y").to_vector<float>()[0]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
