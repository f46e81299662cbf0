// Runs models for the Python tests, which would otherwise start thousands of processes. Each line
// of input has a model, a file of inputs and a file for the outputs, separated by tabs.
#include <iostream>
#include <kbay/kbay.hpp>
#include <kbay/onnx.hpp>

int main(int argc, char** argv) {
  const kbay::Backend backend = kbay::Runtime().backend(argc > 1 ? argv[1] : "cpu");
  for (std::string model, inputs, outputs; std::getline(std::cin, model, '\t') &&
                                           std::getline(std::cin, inputs, '\t') &&
                                           std::getline(std::cin, outputs);) {
    try {
      kbay::save_tensors(outputs, kbay::load_onnx(backend, model).run(kbay::map_tensors(inputs)));
      std::cout << "ok";
    } catch (const kbay::Error& error) {
      std::string message = error.what();
      std::ranges::replace(message, '\n', ' ');
      std::cout << (error.code() == kbay::ErrorCode::unsupported ? "unsupported: " : "error: ")
                << message;
    }
    std::cout << '\n' << std::flush;
  }
}
