// NumPy's .npz format: a zip archive of .npy files.
#define MINIZ_NO_ZLIB_COMPATIBLE_NAMES
#include <miniz.h>

#include "io/formats.hpp"

namespace kbay::detail {
namespace {

constexpr std::string_view kEnding = ".npy";
constexpr std::uint64_t kBestDeflateRatio = 1032;

/// A miniz archive on our own file classes. Their exceptions are stored and rethrown, since they
/// must not unwind through miniz's C code.
struct Archive {
  mz_zip_archive zip{};
  std::optional<InputFile> input;
  AtomicFile* output = nullptr;
  std::exception_ptr failure;

  Archive() { zip.m_pIO_opaque = this; }
  Archive(const Archive&) = delete;
  Archive& operator=(const Archive&) = delete;
  ~Archive() { mz_zip_end(&zip); }

  template <class Action>
  std::size_t transfer(std::size_t bytes, Action action) noexcept {
    try {
      action();
      return bytes;
    } catch (...) {
      failure = std::current_exception();
      return 0;
    }
  }

  void require(bool succeeded) {
    if (failure) std::rethrow_exception(failure);
    if (succeeded) return;
    const mz_zip_error error = mz_zip_get_last_error(&zip);
    bad_file("it is not a sound zip archive: ",
             error == MZ_ZIP_NO_ERROR ? "its data is damaged" : mz_zip_get_error_string(error));
  }
};

Tensor read_member(Archive& archive, mz_uint index, std::optional<DType> declared) {
  mz_zip_archive_file_stat member{};
  archive.require(mz_zip_reader_file_stat(&archive.zip, index, &member) != 0);
  // The size comes from the untrusted archive, so check that it is plausible before allocating.
  archive.require(member.m_comp_size <= static_cast<std::uint64_t>(archive.input->size()) &&
                  member.m_uncomp_size <=
                      member.m_comp_size * (member.m_method == 0 ? 1 : kBestDeflateRatio));
  std::unique_ptr<mz_zip_reader_extract_iter_state, decltype(&mz_zip_reader_extract_iter_free)>
      reader(mz_zip_reader_extract_iter_new(&archive.zip, member.m_file_index, 0),
             mz_zip_reader_extract_iter_free);
  archive.require(reader != nullptr);
  const ByteSource source = [&](void* to, std::int64_t bytes) {
    archive.require(bytes == 0 || mz_zip_reader_extract_iter_read(reader.get(), to, bytes) ==
                                      static_cast<std::size_t>(bytes));
  };
  Tensor tensor = read_npy(source, static_cast<std::int64_t>(member.m_uncomp_size), declared);
  // The checksum is verified only once the member has been read to its end.
  for (char rest[4096]; mz_zip_reader_extract_iter_read(reader.get(), rest, sizeof rest) > 0;) {
  }
  archive.require(mz_zip_reader_extract_iter_free(reader.release()) != 0);
  return tensor;
}

std::size_t read_image(void* opaque, mz_uint64 offset, void* to, std::size_t most) {
  const auto& image = *static_cast<const NpyImage*>(opaque);
  if (offset < image.header.size()) return image.header.copy(static_cast<char*>(to), most, offset);
  return bytes_of(image.data).copy(static_cast<char*>(to), most, offset - image.header.size());
}

}  // namespace

TensorFile open_npz(const std::string& path) {
  const auto shared = std::make_shared<Archive>();
  Archive& archive = *shared;
  const InputFile& file = archive.input.emplace(path);
  archive.zip.m_pRead = [](void* opaque, mz_uint64 offset, void* to, std::size_t bytes) {
    auto& self = *static_cast<Archive*>(opaque);
    return self.transfer(bytes, [&] {
      self.input->read(static_cast<std::int64_t>(offset), to, static_cast<std::int64_t>(bytes));
    });
  };
  archive.require(mz_zip_reader_init(&archive.zip, file.size(), 0) != 0);

  TensorFile tensors;
  for (mz_uint index = 0; index < mz_zip_reader_get_num_files(&archive.zip); ++index) {
    std::string name(mz_zip_reader_get_filename(&archive.zip, index, nullptr, 0), '\0');
    mz_zip_reader_get_filename(&archive.zip, index, name.data(), static_cast<mz_uint>(name.size()));
    archive.require(!name.empty());
    name.pop_back();
    if (!name.ends_with(kEnding) || name.starts_with("__MACOSX/")) continue;
    name.resize(name.size() - kEnding.size());
    if (tensors.contains(name)) bad_file("it holds ", quote(name), " twice");
    tensors[name] = [shared, name, index](const ReadRequest& request) {
      return within(cat("array ", quote(name)),
                    [&] { return read_member(*shared, index, request.dtype); });
    };
  }
  return tensors;
}

void write_npz(AtomicFile& file, const NamedTensors& tensors) {
  Archive archive;
  archive.output = &file;
  archive.zip.m_pWrite = [](void* opaque, mz_uint64 offset, const void* from, std::size_t bytes) {
    auto& self = *static_cast<Archive*>(opaque);
    return self.transfer(bytes, [&] {
      self.output->write(static_cast<std::int64_t>(offset),
                         {static_cast<const char*>(from), bytes});
    });
  };
  archive.require(mz_zip_writer_init_v2(&archive.zip, 0, MZ_ZIP_FLAG_WRITE_ZIP64) != 0);
  for (const auto& [name, tensor] : tensors) {
    if (name.find('\0') != std::string::npos)
      bad_file("the name ", quote(name), " cannot be stored");
    NpyImage image = npy_image(tensor);
    archive.require(mz_zip_writer_add_read_buf_callback(
                        &archive.zip, cat(name, kEnding).c_str(), read_image, &image,
                        image.header.size() + bytes_of(image.data).size(), nullptr, nullptr, 0,
                        MZ_NO_COMPRESSION, nullptr, 0, nullptr, 0) != 0);
  }
  archive.require(mz_zip_writer_finalize_archive(&archive.zip) != 0);
}

}  // namespace kbay::detail
