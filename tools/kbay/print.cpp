#include "print.hpp"

#include <charconv>
#include <cmath>

namespace kbay::cli {
namespace {

constexpr std::int64_t kMostPrinted = 1000;
constexpr std::int64_t kCorner = 3;

/// A tensor's elements as text, by their row-major index.
class Elements {
 public:
  explicit Elements(const Tensor& tensor)
      : dtype_(tensor.dtype()), host_(tensor.to_host(shown_as(dtype_))) {}

  [[nodiscard]] std::string text(std::int64_t index) const {
    if (host_.dtype() == DType::f64) return shortest(at<double>(index));
    if (host_.dtype() == DType::f32) return shortest(at<float>(index));
    if (dtype_ == DType::boolean) return at<std::int64_t>(index) != 0 ? "true" : "false";
    return std::to_string(at<std::int64_t>(index));
  }

 private:
  static DType shown_as(DType dtype) {
    if (dtype == DType::f64) return dtype;
    return dtype == DType::f32 || dtype == DType::f16 || dtype == DType::bf16 ? DType::f32
                                                                              : DType::i64;
  }

  template <class T>
  static std::string shortest(T value) {
    char digits[32];
    return std::isnan(value)
               ? "nan"
               : std::string(digits, std::to_chars(digits, digits + sizeof digits, value).ptr);
  }

  template <class T>
  [[nodiscard]] T at(std::int64_t index) const {
    return static_cast<const T*>(host_.data())[index];
  }

  DType dtype_;
  Tensor host_;
};

Json nested_json(const Elements& elements, std::span<const std::int64_t> shape,
                 std::int64_t index) {
  if (shape.empty()) {
    const std::string text = elements.text(index);
    return text == "nan" || text.ends_with("inf") ? Json(text) : Json::parse(text);
  }
  Json list = Json::array();
  for (std::int64_t i = 0; i < shape[0]; ++i)
    list.push_back(nested_json(elements, shape.subspan(1), index * shape[0] + i));
  return list;
}

std::string nested_text(const Elements& elements, const Shape& shape, std::size_t axis,
                        std::int64_t index, bool abridged) {
  if (axis == shape.size()) return elements.text(index);
  const std::string separator =
      axis + 1 == shape.size() ? ", " : ",\n" + std::string(axis + 1, ' ');
  std::string text = "[";
  for (std::int64_t i = 0; i < shape[axis]; ++i) {
    if (i > 0) text += separator;
    if (abridged && i == kCorner && shape[axis] > 2 * kCorner) {
      text += "..." + separator;
      i = shape[axis] - kCorner;
    }
    text += nested_text(elements, shape, axis + 1, index * shape[axis] + i, abridged);
  }
  return text + "]";
}

}  // namespace

void print_json(const Json& object) {
  std::puts(object.dump(-1, ' ', false, Json::error_handler_t::replace).c_str());
}

Json to_json(const StepInfo& step) {
  return {{"engine", step.engine},
          {"ops", step.ops},
          {"knobs", step.knobs},
          {"workspace_bytes", step.workspace_bytes}};
}

Json to_json(const Tensor& tensor) {
  return tensor.size() == 0 ? Json::array() : nested_json(Elements(tensor), tensor.shape(), 0);
}

std::string describe(const StepInfo& step) {
  std::string text = step.engine + (step.knobs.empty() ? "" : " (" + step.knobs + ")") + ":";
  for (const std::string& op : step.ops) text += " " + op;
  return text;
}

std::string describe_passes(const std::map<std::string, int>& rewrites) {
  std::string text = "rewrites:";
  for (const auto& [pass, count] : rewrites)
    text += " " + pass + " (" + std::to_string(count) + ")";
  return text;
}

std::string describe_estimate(std::int64_t launches, double bytes, double least_us) {
  char text[128];
  std::snprintf(text, sizeof text, "estimates: %lld launch(es), %.1f MB moved, at least %.1f us",
                static_cast<long long>(launches), bytes / 1e6, least_us);
  return text;
}

void print_tensor(const std::string& name, const Tensor& tensor) {
  const std::string values = tensor.size() == 0 ? "[]"
                                                : nested_text(Elements(tensor), tensor.shape(), 0,
                                                              0, tensor.size() > kMostPrinted);
  std::printf("%s: %s =%s%s\n", name.c_str(), to_string(tensor.spec()).c_str(),
              tensor.shape().size() > 1 ? "\n" : " ", values.c_str());
}

std::string shell_word(const std::string& text) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("_-/:.,").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return text;
  std::string quoted = "'";
  for (const char c : text) quoted += c == '\'' ? "'\\''" : std::string(1, c);
  return quoted + "'";
}

std::string as_markup(const std::string& text) {
  std::string escaped;
  const std::string valid =
      Json::parse(Json(text).dump(-1, ' ', false, Json::error_handler_t::replace));
  for (const char c : valid) {
    if (std::string_view("<>&\"'\n\t").find(c) != std::string_view::npos) {
      escaped += "&#" + std::to_string(c) + ";";
    } else {
      escaped += static_cast<unsigned char>(c) < ' ' ? ' ' : c;  // XML forbids control characters
    }
  }
  return escaped;
}

std::string filled(std::string text, const std::map<std::string, std::string>& words) {
  for (const auto& [mark, word] : words) {
    for (std::size_t at = text.find(mark); at != std::string::npos;
         at = text.find(mark, at + word.size()))
      text.replace(at, mark.size(), word);
  }
  return text;
}

std::string formatted(const char* format, double value) {
  char text[400];
  std::snprintf(text, sizeof text, format, value);
  return text;
}

std::string with_prefix(double value, const std::string& unit) {
  constexpr const char* kPrefixes[] = {"", "k", "M", "G", "T", "P"};
  std::size_t power = 0;
  for (; value >= 999.5 && power + 1 < std::size(kPrefixes); ++power) value /= 1000;
  const std::string suffix = kPrefixes[power] + unit;
  return formatted("%.3g", value) + (suffix.empty() ? "" : " ") + suffix;
}

std::string describe_time(double microseconds) {
  if (microseconds < 999.5) return formatted("%.3g us", microseconds);
  return microseconds < 999'500 ? formatted("%.3g ms", microseconds / 1e3)
                                : formatted("%.2f s", microseconds / 1e6);
}

std::string describe_place(const Json& holder) {
  if (holder.value("roofline", Json()).is_null()) return "-";
  return formatted("%.0f%% (", 100 * holder["roofline"].get<double>()) +
         holder["bound"].get<std::string>() + ")";
}

std::string as_table(const Rows& rows) {
  std::vector<std::size_t> widths(rows[0].size());
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i)
      text.append(row[i]).append(widths[i] + 2 - row[i].size(), ' ');
    text.erase(text.find_last_not_of(' ') + 1) += '\n';
  }
  return text;
}

}  // namespace kbay::cli
