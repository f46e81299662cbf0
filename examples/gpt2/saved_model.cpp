#include "gpt2/saved_model.hpp"

#include <unistd.h>

namespace example::gpt2 {
namespace {

namespace fs = std::filesystem;

constexpr const char* kCopiedFiles[] = {"tokenizer.json",
                                        "tokenizer_config.json",
                                        "vocab.json",
                                        "merges.txt",
                                        "added_tokens.json",
                                        "special_tokens_map.json",
                                        "generation_config.json"};

}  // namespace

SavedModel::SavedModel(const Path& source, Path folder)
    : folder_(std::move(folder)), stage_(folder_ / ".kbay-first-save") {
  for (const char* name : kCopiedFiles) {
    if (exists(source / name)) texts_[name] = read_file(source / name);
  }
  Json config = read_json(source / "config.json", [](Json json) { return json; });
  for (const char* key : {"dtype", "torch_dtype"}) {
    if (config.contains(key)) config[key] = "float32";
  }
  texts_["config.json"] = config.dump(2) + "\n";

  std::error_code problem;
  remove_all(stage_, problem);  // left over if an earlier run was killed
  create_directories(stage_, problem);
  if (problem) refuse("cannot make the folder '" + folder_.string() + "': " + problem.message());
}

SavedModel::~SavedModel() {
  std::error_code ignored;
  remove_all(stage_, ignored);
}

void SavedModel::commit() {
  if (is_started_) return;
  for (const auto& [name, text] : texts_) write_file(stage_ / name, text);
  std::vector<Path> names;
  for (const fs::directory_entry& file : fs::directory_iterator(stage_)) {
    const Path old = folder_ / names.emplace_back(file.path().filename());
    if (!exists(old)) continue;
    if (!is_regular_file(old) || access(old.c_str(), W_OK) != 0)
      refuse("cannot write '" + old.string() + "': it is not a writable file");
    permissions(file.path(), status(old).permissions());
  }
  for (const Path& name : names) rename(stage_ / name, folder_ / name);
  // Remove stale files: another model's tokenizer.json would take precedence over vocab.json.
  const bool has_tokenizer = texts_.contains("vocab.json") || texts_.contains("tokenizer.json");
  for (const char* name : kCopiedFiles) {
    if (has_tokenizer && !texts_.contains(name)) remove(folder_ / name);
  }
  remove(stage_);
  is_started_ = true;
}

}  // namespace example::gpt2
