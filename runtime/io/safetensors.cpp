#include "io/safetensors.hpp"

#include <set>
#include <utility>

#include "base/json.hpp"
#include "base/layout.hpp"

namespace kbay::detail {
namespace {

constexpr std::int64_t kLengthBytes = 8;
constexpr std::string_view kMetadata = "__metadata__";

constexpr std::pair<std::string_view, StoredType> kTypes[] = {
    {"F64", {'f', 8}}, {"F32", {'f', 4}}, {"F16", {'f', 2}},  {"BF16", {'B', 2}}, {"I64", {'i', 8}},
    {"I32", {'i', 4}}, {"U8", {'u', 1}},  {"BOOL", {'b', 1}}, {"I16", {'i', 2}},  {"I8", {'i', 1}},
    {"U16", {'u', 2}}, {"U32", {'u', 4}}, {"U64", {'u', 8}}};

Shape whole_numbers(const Json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) bad_file("it has no list ", quote(key));
  Shape numbers;
  for (const Json& number : *list) {
    if (!number.is_number_unsigned() || numbers.emplace_back(number.get<std::int64_t>()) < 0) {
      bad_file(quote(key), " holds something that is not a size");
    }
  }
  return numbers;
}

const StoredType* type_named(std::string_view name) {
  for (const auto& [known, type] : kTypes) {
    if (known == name) return &type;
  }
  return nullptr;
}

std::string_view name_in_file(DType dtype) {
  return std::ranges::find(kTypes, dtype, [](const auto& entry) { return own_type(entry.second); })
      ->first;
}

// Duplicate keys are ambiguous: our JSON library keeps the last, but another reader may keep the
// first.
void refuse_repeated_keys(const std::string& text) {
  std::set<std::string> keys[2];  // the keys of the header, and of the current entry
  const Json nothing = Json::parse(text, [&](int depth, Json::parse_event_t event, Json& key) {
    if (event != Json::parse_event_t::key || depth > 2) return true;
    if (depth == 1) keys[1].clear();
    if (!keys[depth - 1].insert(key.get<std::string>()).second)
      bad_file("its header has the key ", quote(key.get<std::string>()), " twice");
    return false;
  });
}

/// The format requires every data byte to belong to exactly one tensor.
void require_tiling(std::vector<std::pair<Shape, std::string>> ranges, std::int64_t data_bytes) {
  std::ranges::sort(ranges);
  std::int64_t end = 0;
  for (const auto& [range, name] : ranges) {
    if (range[0] < end) bad_file("tensor ", quote(name), ": its bytes overlap another tensor's");
    if (range[0] > end) bad_file("the bytes before tensor ", quote(name), " belong to no tensor");
    end = range[1];
  }
  if (end < data_bytes) bad_file("its last ", data_bytes - end, " bytes belong to no tensor");
}

Json read_header(const InputFile& file, std::int64_t& data_start) {
  if (file.size() < kLengthBytes)
    bad_file("it is not a safetensors file: it has only ", file.size(), " bytes");
  std::uint64_t length = 0;
  file.read(0, &length, kLengthBytes);
  if (length > kMaxHeaderBytes) {
    fail(ErrorCode::limit, "it is not a safetensors file, or its header of ", length,
         " bytes is past the limit of 100 MB");
  }
  data_start = kLengthBytes + static_cast<std::int64_t>(length);
  if (data_start > file.size()) bad_file("it is cut short in its header");
  std::string text(length, '\0');
  file.read(kLengthBytes, text.data(), std::ssize(text));

  Json header = Json::parse(text, nullptr, false);
  if (!header.is_object()) bad_file("its header is not a JSON object");
  refuse_repeated_keys(text);
  header.erase(kMetadata);
  return header;
}

}  // namespace

SafetensorsReader::SafetensorsReader(const InputFile& file) : file_(file) {
  std::int64_t data_start = 0;
  const Json header = read_header(file, data_start);
  const std::int64_t data_bytes = file.size() - data_start;
  std::vector<std::pair<Shape, std::string>> ranges;
  for (const auto& item : header.items()) {
    entries_[item.key()] = within(cat("tensor ", quote(item.key())), [&] {
      const Shape range = whole_numbers(item.value(), "data_offsets");
      if (range.size() != 2 || range[0] > range[1])
        bad_file("data_offsets ", range, " is not a range");
      if (range[1] > data_bytes)
        bad_file("the file is cut short: the data ends at byte ", range[1], " of ", data_bytes);
      ranges.emplace_back(range, item.key());
      const auto dtype = item.value().find("dtype");
      if (dtype == item.value().end() || !dtype->is_string()) bad_file("it has no 'dtype'");
      Entry entry{dtype->get<std::string>(), whole_numbers(item.value(), "shape"),
                  data_start + range[0]};
      const StoredType* const type = type_named(entry.dtype);
      // Fails only if it is read.
      if (type == nullptr || entry.shape.size() > kMaxRank) return entry;
      validate_shape(entry.shape);
      const std::int64_t bytes = range[1] - range[0];
      if (const std::int64_t needed = element_count(entry.shape) * type->bytes; needed != bytes)
        bad_file("its shape ", entry.shape, " needs ", needed, " bytes of data, and there are ",
                 bytes);
      return entry;
    });
  }
  require_tiling(std::move(ranges), data_bytes);
}

StoredType SafetensorsReader::readable_type(const std::string& name) const {
  return within(cat("tensor ", quote(name)), [&] {
    const Entry& entry = entries_.at(name);
    const StoredType* const type = type_named(entry.dtype);
    if (type == nullptr)
      fail(ErrorCode::unsupported, "the element type ", quote(entry.dtype), " is not supported");
    validate_shape(entry.shape);
    return *type;
  });
}

std::vector<std::string> SafetensorsReader::names() const {
  std::vector<std::string> all;
  for (const auto& [name, entry] : entries_) all.push_back(name);
  return all;
}

TensorSpec SafetensorsReader::spec(const std::string& name) const {
  return {read(name, 0, 0).dtype(), entries_.at(name).shape};
}

Tensor SafetensorsReader::read(const std::string& name) const {
  (void)readable_type(name);  // validates the entry before its elements are counted
  const Shape& shape = entries_.at(name).shape;
  return read(name, 0, element_count(shape)).view(shape);
}

Tensor SafetensorsReader::read(const std::string& name, std::int64_t first,
                               std::int64_t count) const {
  const StoredType type = readable_type(name);
  const ByteSource source = [&](void* to, std::int64_t bytes) {
    file_.read(entries_.at(name).start + first * type.bytes, to, bytes);
  };
  return within(cat("tensor ", quote(name)),
                [&] { return read_elements(source, count * type.bytes, type, {count}); });
}

Tensor SafetensorsReader::map(const std::string& name) const {
  const Entry& entry = entries_.at(name);
  const StoredType type = readable_type(name);
  Tensor mapped = map_elements(file_, entry.start, type, entry.shape);
  return mapped ? mapped : read(name).as_constant();
}

SafetensorsWriter::SafetensorsWriter(AtomicFile& file,
                                     const std::map<std::string, TensorSpec>& specs)
    : file_(file) {
  // The widest types first, which leaves every tensor aligned.
  std::vector<std::pair<std::string, TensorSpec>> order(specs.begin(), specs.end());
  std::ranges::stable_sort(order, std::greater(),
                           [](const auto& entry) { return size_of(entry.second.dtype); });

  // Older versions of transformers reject a file without this "format" metadata.
  Json header{{kMetadata, {{"format", "pt"}}}};
  std::int64_t offset = 0;
  for (const auto& [name, spec] : order) {
    if (name == kMetadata) bad_file("the format reserves the name ", quote(name));
    const std::int64_t end = offset + element_count(spec.shape) * size_of(spec.dtype);
    header[name] = {{"dtype", name_in_file(spec.dtype)},
                    {"shape", spec.shape},
                    {"data_offsets", {offset, end}}};
    offsets_[name] = std::exchange(offset, end);
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const Json::exception&) {
    bad_file("a tensor's name is not UTF-8");
  }
  const std::int64_t length = round_up(std::ssize(text), kLengthBytes);
  text.resize(length, ' ');
  file.append({reinterpret_cast<const char*>(&length), kLengthBytes});
  file.append(text);
  data_start_ = kLengthBytes + length;
}

void SafetensorsWriter::write(const std::string& name, const Tensor& tensor) {
  file_.write(data_start_ + offsets_.at(name), bytes_of(dense_on_host(tensor)));
}

}  // namespace kbay::detail
