// The safetensors format, a tensor at a time: an 8-byte length, a JSON header, and the bytes.
#pragma once

#include "io/formats.hpp"

namespace kbay::detail {

class SafetensorsReader {
 public:
  explicit SafetensorsReader(const InputFile& file);

  [[nodiscard]] std::vector<std::string> names() const;
  [[nodiscard]] bool holds(const std::string& name) const { return entries_.contains(name); }
  [[nodiscard]] TensorSpec spec(const std::string& name) const;
  [[nodiscard]] Tensor read(const std::string& name) const;
  /// Returns a constant, which is memory-mapped if its bytes need no conversion.
  [[nodiscard]] Tensor map(const std::string& name) const;
  /// Reads a range of consecutive elements as a tensor of rank 1.
  [[nodiscard]] Tensor read(const std::string& name, std::int64_t first, std::int64_t count) const;

 private:
  struct Entry {
    std::string dtype;
    Shape shape;
    std::int64_t start;  ///< byte offset in the file
  };

  [[nodiscard]] StoredType readable_type(const std::string& name) const;

  const InputFile& file_;
  std::map<std::string, Entry> entries_;
};

class SafetensorsWriter {
 public:
  /// Writes the header. Each of the tensors has to follow, in any order.
  SafetensorsWriter(AtomicFile& file, const std::map<std::string, TensorSpec>& specs);
  void write(const std::string& name, const Tensor& tensor);

 private:
  AtomicFile& file_;
  std::int64_t data_start_ = 0;
  std::map<std::string, std::int64_t> offsets_;
};

}  // namespace kbay::detail
