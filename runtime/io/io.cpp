#include <filesystem>

#include "base/json.hpp"
#include "io/safetensors.hpp"

namespace kbay {

using namespace detail;

namespace {

enum class Format { npy, npz, safetensors };

std::string ending_of(const std::string& path) {
  std::string ending = std::filesystem::path(path).extension().string();
  for (char& c : ending) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return ending;
}

Format format_of(const std::string& path, std::string_view others = "") {
  const std::string ending = ending_of(path);
  if (ending == ".npy") return Format::npy;
  if (ending == ".npz") return Format::npz;
  if (ending == ".safetensors") return Format::safetensors;
  bad_file("the name has to end in .npy, .npz or .safetensors", others);
}

TensorFile open_npy(const std::string& path) {
  // Only check that it opens. It is reopened on reading, since there may be thousands of files.
  (void)InputFile(path);
  const auto read = [path](const ReadRequest& request) {
    const InputFile file(path);
    std::int64_t position = 0;
    const ByteSource source = [&](void* to, std::int64_t bytes) {
      file.read(position, to, bytes);
      position += bytes;
    };
    return read_npy(source, file.size(), request.dtype);
  };
  return {{std::filesystem::path(path).stem().string(), read}};
}

TensorFile open_safetensors(const std::string& path) {
  const auto file = std::make_shared<InputFile>(path);
  const auto reader = std::make_shared<SafetensorsReader>(*file);
  TensorFile tensors;
  for (const std::string& name : reader->names())
    tensors[name] = [file, reader, name](const ReadRequest& request) {
      return request.maps ? reader->map(name) : reader->read(name);
    };
  return tensors;
}

/// The index of a sharded model names the file of each tensor. A shard is opened at its first use.
TensorFile open_shards(const std::string& path) {
  const Json index = parse_json(read_whole_file(path, kMaxHeaderBytes));
  const auto places = index.find("weight_map");
  if (places == index.end() || !places->is_object())
    bad_file("it is not the index of a sharded model: it has no object 'weight_map'");
  const auto shards = std::make_shared<std::map<std::string, TensorFile>>();
  TensorFile tensors;
  for (const auto& item : places->items()) {
    const std::filesystem::path file =
        item.value().is_string() ? item.value().get<std::string>() : "";
    if (file.empty() || file.is_absolute() || std::ranges::count(file, "..") > 0)
      bad_file("the shard of ", quote(item.key()), " is not a file in the index's folder");
    const std::string shard = (std::filesystem::path(path).parent_path() / file).string();
    tensors[item.key()] = [shards, shard, name = item.key()](const ReadRequest& request) {
      return within(cat("shard '", shard, "'"), [&] {
        TensorFile& held = (*shards)[shard];
        if (held.empty()) held = open_safetensors(shard);
        if (!held.contains(name)) bad_file("it has no tensor ", quote(name));
        return held[name](request);
      });
    };
  }
  return tensors;
}

}  // namespace

TensorFile detail::open_tensors(const std::string& path) {
  const std::string context = cat("cannot read ", quote(path));
  TensorFile tensors = within(context, [&] {
    if (ending_of(path) == ".json") return open_shards(path);
    if (ending_of(path) == ".gguf") return open_gguf(path);
    const Format format = format_of(path, " (or .gguf)");
    if (format == Format::npy) return open_npy(path);
    return format == Format::npz ? open_npz(path) : open_safetensors(path);
  });
  for (auto& [name, read] : tensors) {
    read = [context, plain = std::move(read)](const ReadRequest& request) {
      return within(context, [&] {
        const Tensor tensor = plain(request);
        // For backward compatibility, int8 data is widened to i32 unless i8 is requested.
        const bool widens = tensor.dtype() == DType::i8 && request.dtype != DType::i8;
        return widens ? tensor.to_host(DType::i32) : tensor;
      });
    };
  }
  return tensors;
}

ReadTensor detail::open_tensor(const std::string& path) {
  const TensorFile tensors = open_tensors(path);
  if (tensors.size() != 1)
    bad_file("cannot read ", quote(path), " as one tensor: it holds ", tensors.size());
  return tensors.begin()->second;
}

NamedTensors load_tensors(const std::string& path,
                          const std::function<bool(const std::string&)>& is_wanted) {
  NamedTensors tensors;
  for (const auto& [name, read] : open_tensors(path)) {
    if (!is_wanted || is_wanted(name)) tensors[name] = read({});
  }
  return tensors;
}

NamedTensors map_tensors(const std::string& path,
                         const std::function<bool(const std::string&)>& is_wanted) {
  NamedTensors tensors;
  for (const auto& [name, read] : open_tensors(path)) {
    if (is_wanted && !is_wanted(name)) continue;
    const Tensor tensor = read({.dtype = DType::i8, .maps = true});
    tensors[name] = tensor.spec().constant ? tensor : tensor.as_constant();
  }
  return tensors;
}

Tensor load_tensor(const std::string& path) { return open_tensor(path)({}); }

void save_tensors(const std::string& path, const NamedTensors& tensors) {
  within(cat("cannot write ", quote(path)), [&] {
    const Format format = format_of(path);
    if (format == Format::npy && tensors.size() != 1) {
      bad_file("a .npy file holds one tensor, and there are ", tensors.size(),
               ": use .npz or .safetensors");
    }
    AtomicFile file(path);
    if (format == Format::npz) {
      write_npz(file, tensors);
    } else if (format == Format::safetensors) {
      std::map<std::string, TensorSpec> specs;
      for (const auto& [name, tensor] : tensors) specs[name] = tensor.spec();
      SafetensorsWriter writer(file, specs);
      for (const auto& [name, tensor] : tensors) writer.write(name, tensor);
    } else {
      const NpyImage image = npy_image(tensors.begin()->second);
      file.append(image.header);
      file.append(bytes_of(image.data));
    }
    file.commit();
  });
}

void save_tensor(const std::string& path, const Tensor& tensor) {
  save_tensors(path, {{"data", tensor}});
}

}  // namespace kbay
