#include <cstdio>
#include <kbay/kbay.hpp>

int main(int, char** argv) try {
  const kbay::Runtime runtime;
  const kbay::Backend backend = runtime.backend("cpu");
  const auto layer = backend.compile([](const kbay::Value& x, const kbay::Value& w) {
    return kbay::relu(kbay::matmul(x, w) - 20);
  });
  const kbay::Tensor y = layer(kbay::Tensor::from<float>({1, 2, 3, 4}, {2, 2}),
                               kbay::Tensor::from<float>({5, 6, 7, 8}, {2, 2}));
  kbay::save_tensor(argv[1], y);
  for (const kbay::PluginStatus& plugin : runtime.plugins())
    std::printf("%s\t%s\n", plugin.path.c_str(), plugin.reason.c_str());
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
