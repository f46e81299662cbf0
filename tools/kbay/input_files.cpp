#include "input_files.hpp"

#include <filesystem>

#include "commands.hpp"

namespace kbay::cli {

InputFiles read_inputs(const std::vector<std::string>& arguments) {
  InputFiles given;
  const auto add = [&](const std::string& name, const InputFile& input) {
    const auto [entry, added] = given.emplace(name, input);
    if (!added) entry->second.other_path = input.path;
  };
  for (const std::string& argument : arguments) {
    const std::size_t equals = argument.find('=');
    std::error_code ignored;
    if (equals == std::string::npos || std::filesystem::exists(argument, ignored)) {
      const detail::TensorFile tensors = detail::open_tensors(argument);
      for (const auto& [name, read] : tensors) add(name, {read, argument, tensors.size() == 1});
    } else if (equals == 0 || equals + 1 == argument.size()) {
      throw UsageError("'" + argument + "' is not NAME=FILE");
    } else {
      const std::string path = argument.substr(equals + 1);
      std::string name = argument.substr(0, equals);
      if (name.size() > 2 && name.front() == '`' && name.back() == '`')
        name = name.substr(1, name.size() - 2);
      add(name, {detail::open_tensor(path), path, true});
    }
  }
  return given;
}

InputFile* file_for(InputFiles& files, const std::string& name, bool is_required) {
  const auto refuse = [&](const std::string& problem) {
    throw Error(ErrorCode::invalid_argument, "input '" + name + "' " + problem);
  };
  const auto found = files.find(name);
  if (found == files.end() && is_required)
    refuse("has no file: give " + name + "=FILE.npy, or --random");
  if (found == files.end()) return nullptr;
  if (!found->second.other_path.empty())
    refuse("is given twice: in '" + found->second.path + "' and in '" + found->second.other_path +
           "'");
  return &found->second;
}

}  // namespace kbay::cli
