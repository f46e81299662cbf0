#pragma once

#include <cudnn.h>

#include <cstring>
#include <map>

#include "machine.hpp"

namespace simulator {

/// Every attribute that was set on a cuDNN backend descriptor.
struct Descriptor {
  cudnnBackendDescriptorType_t type;
  std::map<cudnnBackendAttributeName_t, std::vector<char>> values{};
  std::map<cudnnBackendAttributeName_t, std::vector<std::shared_ptr<Descriptor>>> links{};
  bool uses_tensor_cores = false;  ///< for an engine, according to cuDNN's numerical notes

  template <class T>
  [[nodiscard]] std::vector<T> list(cudnnBackendAttributeName_t name) const {
    const std::vector<char>& bytes = values.at(name);
    std::vector<T> items(bytes.size() / sizeof(T));
    std::memcpy(static_cast<void*>(items.data()), bytes.data(), bytes.size());
    return items;
  }
  [[nodiscard]] bool is_set(cudnnBackendAttributeName_t name) const {
    return values.contains(name) && values.at(name)[0] != 0;
  }
  [[nodiscard]] const Descriptor& link(cudnnBackendAttributeName_t name) const {
    return *links.at(name).at(0);
  }
};

/// Returns a task that evaluates the engine's graph on the tensors of a variant pack.
Work interpret(const Descriptor& engine, const Descriptor& pack);

}  // namespace simulator
