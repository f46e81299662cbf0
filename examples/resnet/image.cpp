#include "resnet/image.hpp"

#include <libexif/exif-data.h>
#include <png.h>
#include <turbojpeg.h>

namespace example::resnet {
namespace {

Image blank(std::int64_t height, std::int64_t width) {
  if (height < 1 || width < 1) throw std::runtime_error("it has no pixels");
  if (height * width > (1 << 28)) throw std::runtime_error("it is past the limit of 2^28 pixels");
  return {height, width, std::vector<std::uint8_t>(height * width * 4)};
}

/// Removes the gamma and colour profile chunks. Pillow, which loaded the networks' training data,
/// ignores them, but libpng's simplified API would apply them.
std::string without_colour_chunks(std::string_view png) {
  constexpr std::size_t kSignature = 8;
  constexpr std::size_t kFraming = 12;  // a chunk's length, name and checksum
  std::string kept(png.substr(0, kSignature));
  for (png.remove_prefix(kept.size()); png.size() >= kFraming;) {
    const std::string_view chunk =
        png.substr(0, kFraming + png_get_uint_32(reinterpret_cast<png_const_bytep>(png.data())));
    if (std::ranges::count(std::array{"gAMA", "cHRM", "sRGB", "iCCP", "cICP"},
                           chunk.substr(4, 4)) == 0)
      kept += chunk;
    png.remove_prefix(chunk.size());
  }
  return kept.append(png);
}

Image decode_png(const std::string& bytes) {
  png_image png{};
  png.version = PNG_IMAGE_VERSION;
  const std::unique_ptr<png_image, void (*)(png_image*)> open(&png, png_image_free);
  if (png_image_begin_read_from_memory(&png, bytes.data(), bytes.size()) == 0)
    throw std::runtime_error(png.message);
  Image image = blank(png.height, png.width);
  png.format = PNG_FORMAT_RGBA;
  png.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;  // or 16-bit samples would be treated as linear
  if (png_image_finish_read(&png, nullptr, image.pixels.data(), 0, nullptr) == 0)
    throw std::runtime_error(png.message);
  return image;
}

/// Applies the EXIF orientation, a number from 1 to 8.
Image apply_exif_orientation(Image image, const std::string& jpeg) {
  const std::unique_ptr<ExifData, void (*)(ExifData*)> exif(
      exif_data_new_from_data(reinterpret_cast<const unsigned char*>(jpeg.data()), jpeg.size()),
      exif_data_unref);
  const ExifEntry* entry =
      exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  const int held = entry == nullptr || entry->size < 2
                       ? 1
                       : exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
  if (held < 2 || held > 8) return image;
  const bool swaps = held >= 5;
  const bool from_right = held == 2 || held == 3 || held == 7 || held == 8;
  const bool from_below = held == 3 || held == 4 || held == 6 || held == 7;
  Image turned = swaps ? blank(image.width, image.height) : blank(image.height, image.width);
  for (std::int64_t pixel = 0; pixel < image.height * image.width; ++pixel) {
    std::int64_t row = pixel / image.width;
    std::int64_t column = pixel % image.width;
    if (from_below) row = image.height - 1 - row;
    if (from_right) column = image.width - 1 - column;
    if (swaps) std::swap(row, column);
    std::copy_n(&image.pixels[pixel * 4], 4, &turned.pixels[(row * turned.width + column) * 4]);
  }
  return turned;
}

Image decode_jpeg(const std::string& bytes) {
  const std::unique_ptr<void, void (*)(void*)> jpeg(tj3Init(TJINIT_DECOMPRESS), tj3Destroy);
  const auto* data = reinterpret_cast<const unsigned char*>(bytes.data());
  const auto require = [&](int status) {
    if (status == 0) return;
    // libjpeg only warns about stray bytes and about truncation. Treat truncation as an error.
    const std::string problem = tj3GetErrorStr(jpeg.get());
    if (tj3GetErrorCode(jpeg.get()) != TJERR_WARNING ||
        problem.find("remature end") != std::string::npos)
      throw std::runtime_error(problem);
  };
  require(tj3DecompressHeader(jpeg.get(), data, bytes.size()));
  Image image =
      blank(tj3Get(jpeg.get(), TJPARAM_JPEGHEIGHT), tj3Get(jpeg.get(), TJPARAM_JPEGWIDTH));
  const int space = tj3Get(jpeg.get(), TJPARAM_COLORSPACE);
  const bool is_cmyk = space == TJCS_CMYK || space == TJCS_YCCK;
  require(tj3Decompress8(jpeg.get(), data, bytes.size(), image.pixels.data(), 0,
                         is_cmyk ? TJPF_CMYK : TJPF_RGBX));
  // Convert CMYK to RGB. The channels are stored inverted, with K in the last byte.
  for (std::size_t i = 0; is_cmyk && i < image.pixels.size(); ++i)
    image.pixels[i] =
        static_cast<std::uint8_t>((image.pixels[i] * image.pixels[i | 3] + 127) / 255);
  return image;
}

}  // namespace

Image read_image(const Path& path) {
  const std::string bytes = read_file(path);
  try {
    if (bytes.starts_with("\x89PNG")) return decode_png(without_colour_chunks(bytes));
    if (bytes.starts_with("\xff\xd8")) return apply_exif_orientation(decode_jpeg(bytes), bytes);
    throw std::runtime_error("it is neither JPEG nor PNG");
  } catch (const std::runtime_error& error) {
    refuse("cannot read '" + path.string() + "': " + error.what());
  }
}

}  // namespace example::resnet
