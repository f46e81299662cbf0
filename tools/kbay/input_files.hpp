// The tensor files on the command line.
#pragma once

#include "io/tensor_file.hpp"

namespace kbay::cli {

struct InputFile {
  detail::ReadTensor read;
  std::string path;
  bool alone = false;        ///< the file was given for this input only
  std::string other_path{};  ///< another file that has a tensor of the same name
  Tensor tensor{};           ///< loaded once the graph turns out to use it

  const Tensor& load(std::optional<DType> declared) {
    if (!tensor) tensor = read({.dtype = declared, .maps = true});
    return tensor;
  }
};

using InputFiles = std::map<std::string, InputFile>;

/// Each argument is NAME=FILE, or a file of named tensors.
InputFiles read_inputs(const std::vector<std::string>& arguments);
/// Null if the input has no file and none `is_required`.
InputFile* file_for(InputFiles& files, const std::string& name, bool is_required);

}  // namespace kbay::cli
