#pragma once

#include <filesystem>
#include <kbay/error.hpp>
#include <nlohmann/json.hpp>

namespace example {

using Json = nlohmann::json;
using Path = std::filesystem::path;

[[noreturn]] void refuse(const std::string& message);
/// Refuses a file of more than 1 GiB.
std::string read_file(const Path& path);

void write_file(const Path& path, const std::string& bytes);
/// A model's model.safetensors, or else the index of its shards.
Path weights_file(const Path& folder);

/// A size in /proc/self/status, such as "VmHWM:". Unlike that of getrusage, this peak is not
/// inherited from the parent process.
std::int64_t resident_bytes(const std::string& key);

/// Passes the file's JSON to `read`, and adds the file's name to any JSON error.
template <class Read>
auto read_json(const Path& path, Read read) {
  try {
    return read(Json::parse(read_file(path)));
  } catch (const Json::exception& error) {
    refuse("cannot read '" + path.string() + "': " + error.what());
  }
}

}  // namespace example
