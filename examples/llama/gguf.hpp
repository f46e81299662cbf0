// Translates a GGUF file's metadata and names into those of Hugging Face.
#pragma once

#include "llama/checkpoint.hpp"

namespace example::llama {

inline bool is_gguf(const Path& path) {
  return path.extension() == ".gguf" || path.extension() == ".GGUF";
}

Checkpoint load_gguf(const Path& path);
/// What a tokenizer.json would have.
Json gguf_tokenizer(const Path& path);

}  // namespace example::llama
