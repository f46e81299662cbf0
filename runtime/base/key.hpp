// Binary keys for hash maps. They are compared within one process, and never stored.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace kbay::detail {

template <class T>
void append_key(std::string& key, const T& value) {
  key.append(reinterpret_cast<const char*>(&value), sizeof value);
}

template <class T>
void append_key(std::string& key, const std::vector<T>& list) {
  append_key(key, static_cast<std::uint32_t>(list.size()));
  if (!list.empty())
    key.append(reinterpret_cast<const char*>(list.data()), list.size() * sizeof(T));
}

}  // namespace kbay::detail
