// The GGUF format, versions 2 and 3: metadata, a list of tensors, and then their bytes.
#include <cstring>
#include <set>

#include "base/dtype.hpp"
#include "base/json.hpp"
#include "base/layout.hpp"
#include "io/formats.hpp"
#include "tensor/tensor_data.hpp"

namespace kbay {
namespace detail {
namespace {

struct TensorType {
  std::uint32_t id;
  std::string_view name;  ///< as Kernelbay spells it, if it is a dtype or a block format
};

constexpr TensorType kTensorTypes[] = {
    {0, "f32"},     {1, "f16"},    {2, "q4_0"},     {3, "q4_1"},    {6, "q5_0"},     {7, "q5_1"},
    {8, "q8_0"},    {9, "q8_1"},   {10, "q2_k"},    {11, "q3_k"},   {12, "q4_k"},    {13, "q5_k"},
    {14, "q6_k"},   {15, "q8_k"},  {16, "iq2_xxs"}, {17, "iq2_xs"}, {18, "iq3_xxs"}, {19, "iq1_s"},
    {20, "iq4_nl"}, {21, "iq3_s"}, {22, "iq2_s"},   {23, "iq4_xs"}, {24, "i8"},      {25, "i16"},
    {26, "i32"},    {27, "i64"},   {28, "f64"},     {29, "iq1_m"},  {30, "bf16"},    {34, "tq1_0"},
    {35, "tq2_0"},  {39, "mxfp4"}};

class Header {
 public:
  struct Entry {
    std::string type;
    Shape shape;
    std::int64_t offset;
  };
  using Filter = std::function<bool(const std::string&)>;

  /// `is_wanted` picks the keys of `metadata`.
  Header(std::span<const std::byte> file, const Filter& is_wanted) : file_(file) {
    if (file.size() < 4 || text(4) != "GGUF") bad_file("it is not a GGUF file");
    if (const auto version = number<std::uint32_t>(); version != 2 && version != 3)
      fail(ErrorCode::unsupported,
           version > 0xffff ? "it is big-endian" : cat("it is GGUF of version ", version),
           ", and this release reads little-endian files of versions 2 and 3");
    const auto tensors = number<std::uint64_t>();
    std::set<std::string> keys;
    for (auto left = number<std::uint64_t>(); left > 0; --left) {
      const std::string key = string();
      if (!keys.insert(key).second) bad_file("it has the key ", quote(key), " twice");
      const bool keeps = key == "general.alignment" || is_wanted(key);
      Json found = value(number<std::uint32_t>(), keeps, 0);
      if (key == "general.alignment") set_alignment(found);
      if (is_wanted(key)) metadata[key] = std::move(found);
    }
    for (std::uint64_t i = 0; i < tensors; ++i) read_entry();
    for (auto& [name, entry] : entries) entry.offset += round_up(position_, alignment_);
  }

  Json metadata = Json::object();
  std::map<std::string, Entry> entries;

 private:
  std::string_view text(std::uint64_t bytes) {
    if (bytes > file_.size() - position_) bad_file("it is cut short in its header");
    const std::string_view found(reinterpret_cast<const char*>(file_.data()) + position_, bytes);
    position_ += std::ssize(found);
    if (position_ > kMaxHeaderBytes)
      fail(ErrorCode::limit, "its header is past the limit of 100 MB");
    return found;
  }

  template <class T>
  T number() {
    T found;
    text(sizeof found).copy(reinterpret_cast<char*>(&found), sizeof found);
    return found;
  }

  std::string string() { return std::string(text(number<std::uint64_t>())); }

  Json value(std::uint32_t type, bool keeps, int depth) {
    switch (type) {
      case 0: return number<std::uint8_t>();
      case 1: return number<std::int8_t>();
      case 2: return number<std::uint16_t>();
      case 3: return number<std::int16_t>();
      case 4: return number<std::uint32_t>();
      case 5: return number<std::int32_t>();
      case 6: return number<float>();
      case 7: return number<std::uint8_t>() != 0;
      case 8: return string();
      case 9: return array(keeps, depth);
      case 10: return number<std::uint64_t>();
      case 11: return number<std::int64_t>();
      case 12: return number<double>();
      default: bad_file("its metadata has a value of the unknown type ", type);
    }
  }

  Json array(bool keeps, int depth) {
    if (depth == 8) fail(ErrorCode::limit, "its arrays are nested past the limit of 8");
    const auto type = number<std::uint32_t>();
    Json all = Json::array();
    for (auto left = number<std::uint64_t>(); left > 0; --left) {
      Json item = value(type, keeps, depth + 1);
      if (keeps) all.push_back(std::move(item));
    }
    return all;
  }

  void set_alignment(const Json& given) {
    if (!given.is_number_unsigned() || given > 1U << 30 ||
        !std::has_single_bit(given.get<std::uint64_t>()))
      bad_file("its general.alignment is not a power of two");
    alignment_ = given.get<std::int64_t>();
  }

  std::int64_t size() {
    const auto found = number<std::uint64_t>();
    if (found > std::uint64_t{1} << 60) bad_file("it has a size or an offset of ", found);
    return static_cast<std::int64_t>(found);
  }

  void read_entry() {
    const std::string name = string();
    Entry entry;
    const auto rank = number<std::uint32_t>();
    if (rank > kMaxRank) bad_file("tensor ", quote(name), " has ", rank, " axes");
    for (std::uint32_t axis = 0; axis < rank; ++axis)
      entry.shape.insert(entry.shape.begin(), size());
    const auto id = number<std::uint32_t>();
    const auto* const type = std::ranges::find(kTensorTypes, id, &TensorType::id);
    entry.type = type == std::end(kTensorTypes) ? cat("number ", id) : std::string(type->name);
    entry.offset = size();
    if (entry.offset % alignment_ != 0)
      bad_file("tensor ", quote(name), " is not aligned to ", alignment_, " bytes");
    if (!entries.emplace(name, std::move(entry)).second)
      bad_file("it has the tensor ", quote(name), " twice");
  }

  std::span<const std::byte> file_;
  std::int64_t position_ = 0;
  std::int64_t alignment_ = 32;
};

Header header_of(const InputFile& file, const Header::Filter& is_wanted) {
  if (file.size() == 0) bad_file("it is empty");
  const MappedBytes whole(file, 0, file.size());
  return {{static_cast<const std::byte*>(whole.data()), static_cast<std::size_t>(file.size())},
          is_wanted};
}

/// Nullopt for a type that we lack.
std::optional<TensorSpec> spec_of(const Header::Entry& entry) {
  if (const BlockTraits* format = find_block_format(&BlockTraits::name, entry.type))
    return blocks_for(*format, entry.shape);
  const std::optional<DType> dtype = parse_dtype(entry.type);
  return dtype ? std::optional(normalized({*dtype, entry.shape})) : std::nullopt;
}

Tensor read(const InputFile& file, std::int64_t start, const TensorSpec& spec, bool maps) {
  const StoredType type{traits_of(spec.dtype).kind, size_of(spec.dtype)};
  const ByteSource source = [&](void* to, std::int64_t bytes) { file.read(start, to, bytes); };
  Tensor tensor = maps ? map_elements(file, start, type, spec.shape) : Tensor();
  if (!tensor)
    tensor =
        read_elements(source, std::max<std::int64_t>(file.size() - start, 0), type, spec.shape);
  return with_format(tensor, spec.format);
}

}  // namespace

TensorFile open_gguf(const std::string& path) {
  const auto file = std::make_shared<InputFile>(path);
  TensorFile tensors;
  const Header header = header_of(*file, [](const std::string&) { return false; });
  for (const auto& item : header.entries) {
    const Header::Entry& entry = item.second;
    const std::string context = cat("tensor ", quote(item.first));
    const std::optional<TensorSpec> spec = within(context, [&] { return spec_of(entry); });
    const std::int64_t bytes = spec ? element_count(spec->shape) * size_of(spec->dtype) : 0;
    if (bytes > 0 && bytes > file->size() - entry.offset)
      bad_file(context, ": the file is cut short: the data ends at byte ", entry.offset + bytes,
               " of ", file->size());
    tensors[item.first] = [file, entry, spec, context](const ReadRequest& request) {
      if (!spec)
        fail(ErrorCode::unsupported, context, ": the format ", entry.type, " is not supported");
      return read(*file, entry.offset, *spec, request.maps);
    };
  }
  return tensors;
}

}  // namespace detail

std::string gguf_metadata(const std::string& path,
                          const std::function<bool(const std::string&)>& is_wanted) {
  using namespace detail;
  return within(cat("cannot read ", quote(path)), [&] {
    return header_of(InputFile(path),
                     [&](const std::string& key) { return !is_wanted || is_wanted(key); })
        .metadata.dump(-1, ' ', false, Json::error_handler_t::replace);
  });
}

}  // namespace kbay
