#include "loader/errata.hpp"

#include <charconv>
#include <filesystem>
#include <set>

#include "base/digest.hpp"
#include "base/json.hpp"
#include "graph/op.hpp"
#include "host/host.hpp"

namespace kbay::detail {
namespace {

constexpr std::int64_t kMostBytes = std::int64_t{16} << 20;
constexpr const char* kCudnnEngine = "cuda/cudnn";

/// A value that may be given alone or in a list.
std::vector<const Json*> items_of(const Json& value) {
  if (!value.is_array()) return {&value};
  std::vector<const Json*> items;
  for (const Json& item : value) items.push_back(&item);
  return items;
}

std::string word_of(const Json& value, const char* key) {
  if (value.is_number_integer()) return value.dump();
  if (!value.is_string() || value.get_ref<const std::string&>().empty())
    bad_file("'", key, "' has to be a name or a whole number");
  return value;
}

class RuleReader {
 public:
  explicit RuleReader(const Json& rule) : rule_(rule) {
    if (!rule.is_object()) bad_file("it is not an object");
  }

  void read(Erratum& erratum) {
    const Json& operation = required("operation");
    if (!operation.is_string()) bad_file("'operation' has to be a name");
    erratum.operation = word_of(operation, "operation");
    const Json& engine = required("engine");
    erratum.engine = word_of(engine, "engine");
    if (engine.is_number())  // cuDNN's own number for one of its engines
      erratum.knobs.push_back("engine=" + std::exchange(erratum.engine, kCudnnEngine));
    for (std::string knobs : words("knob")) {
      std::erase(knobs, ' ');
      for (const std::string_view knob : split(knobs, ','))
        erratum.knobs.emplace_back(knob.substr(knob.starts_with('_') ? 1 : 0));
    }
    erratum.architectures = words("arch");
    erratum.input_shape = shape("input_shape");
    erratum.filter_shape = shape("filter_shape");
    if (is_channels_last() && erratum.input_shape && erratum.input_shape->size() > 2) {
      Shape& sizes = *erratum.input_shape;
      std::rotate(sizes.begin() + 1, sizes.end() - 1, sizes.end());
    }
    erratum.plugin_versions = range("version_start", "version_end");
    erratum.cudnn_versions = range("cudnn_version_start", "cudnn_version_end");
  }

  [[nodiscard]] std::vector<std::string> unknown_keys() const {
    std::vector<std::string> keys;
    for (const auto& [key, value] : rule_.items()) {
      if (!known_.contains(key)) keys.push_back(quote(key));
    }
    return keys;
  }

 private:
  const Json* optional(const char* key) {
    known_.insert(key);
    const auto found = rule_.find(key);
    return found == rule_.end() || found->is_null() ? nullptr : &*found;
  }

  const Json& required(const char* key) {
    const Json* value = optional(key);
    if (value == nullptr) bad_file("it has no '", key, "'");
    return *value;
  }

  std::vector<std::string> words(const char* key) {
    std::vector<std::string> found;
    if (const Json* value = optional(key)) {
      for (const Json* item : items_of(*value)) found.push_back(word_of(*item, key));
    }
    return found;
  }

  std::optional<Shape> shape(const char* key) {
    const Json* value = optional(key);
    if (value == nullptr) return std::nullopt;
    const auto is_size = [](const Json& size) {
      return size.is_number_integer() && size.get<std::int64_t>() >= -1;
    };
    if (!value->is_array() || !std::all_of(value->begin(), value->end(), is_size))
      bad_file("'", key, "' has to be a list of sizes, with -1 for any");
    return value->get<Shape>();
  }

  bool is_channels_last() {
    const Json* format = optional("shape_format");
    if (format != nullptr && *format != "NCHW" && *format != "NHWC")
      bad_file("'shape_format' has to be NCHW or NHWC");
    return format != nullptr && *format == "NHWC";
  }

  std::optional<Version> version(const char* key) {
    const Json* value = optional(key);
    if (value == nullptr || *value == -1 || *value == "-1") return std::nullopt;
    const std::string text =
        value->is_string() || value->is_number_integer() ? word_of(*value, key) : "";
    if (text.empty() || text[0] < '0' || text[0] > '9')
      bad_file("'", key, "' has to be a whole number, text such as \"1.2\", or -1");
    return version_of(text);
  }

  VersionRange range(const char* start, const char* end) {
    VersionRange versions{version(start).value_or(Version()), version(end)};
    if (versions.end && *versions.end < versions.start)
      bad_file("'", end, "' is before '", start, "'");
    return versions;
  }

  const Json& rule_;
  std::set<std::string, std::less<>> known_{"rule_id", "comment"};
};

std::string name_of(const Json& rule, std::size_t index) {
  const auto id = rule.find("rule_id");
  if (id != rule.end() && id->is_string())
    return cat("rule ", index + 1, " (", quote(id->get<std::string>()), ")");
  return cat("rule ", index + 1,
             id != rule.end() && id->is_number() ? " (" + id->dump() + ")" : "");
}

Errata read_rules(const Json& whole, const std::string& source, const Host& host) {
  if (!whole.contains("version") || !whole.contains("rules") || !whole["rules"].is_array())
    bad_file("it has to be an object with 'version' and a list 'rules'");
  if (whole["version"] != 1) bad_file("its 'version' has to be the number 1");
  Errata errata;
  for (const Json& rule : whole["rules"]) {
    const std::string name = name_of(rule, errata.size());
    Erratum& erratum = errata.emplace_back(Erratum{cat(name, " of ", source)});
    try {
      RuleReader reader(rule);
      reader.read(erratum);
      if (erratum.engine != kCudnnEngine && find_op(erratum.operation) == nullptr)
        host.log(LogLevel::warning,
                 cat("errata: ", erratum.name, " blocks nothing: there is no op ",
                     quote(erratum.operation)));
      if (const std::vector<std::string> keys = reader.unknown_keys(); !keys.empty())
        host.log(LogLevel::warning, cat("errata: ", erratum.name, ": ignoring ", join(keys, ", ")));
    } catch (const Error& error) {
      bad_file(name, ": ", error.what());
    }
  }
  return errata;
}

Errata read_errata_file(const std::string& path, const Host& host) {
  const std::string source = "'" + path + "'";
  std::string text;
  try {
    text = read_whole_file(path, kMostBytes);
  } catch (const Error& error) {
    fail(error.code(), "errata in ", source, ": ", error.what());
  }
  Errata errata = parse_errata(text, source, host);
  for (Erratum& erratum : errata) erratum.path = path;
  return errata;
}

}  // namespace

Version version_of(std::string_view text) {
  Version version;
  for (const std::string_view part : split(text, '.')) {
    if (std::from_chars(part.begin(), part.end(), version.emplace_back()).ptr != part.end()) break;
  }
  while (!version.empty() && version.back() == 0) version.pop_back();
  return version;
}

Errata parse_errata(std::string_view text, const std::string& source, const Host& host) try {
  if (std::ssize(text) > kMostBytes) fail(ErrorCode::limit, "it is past the limit of 16 MiB");
  Errata errata = read_rules(parse_json(text), source, host);
  const std::string of_text = digest(text);
  for (Erratum& erratum : errata) erratum.digest = of_text;
  return errata;
} catch (const Error& error) {
  fail(error.code(), "errata in ", source, ": ", error.what());
}

Errata application_errata(const RuntimeOptions& options, const Host& host) {
  Errata errata;
  if (!options.errata.empty()) errata = parse_errata(options.errata, "the runtime's options", host);
  std::vector<std::string> paths = options.errata_files;
  if (const std::string path = environment("KBAY_ERRATA_FILE"); !path.empty())
    paths.push_back(path);
  for (const std::string& path : paths) {
    const Errata more = read_errata_file(path, host);
    errata.insert(errata.end(), more.begin(), more.end());
  }
  return errata;
}

Errata cudnn_errata(const Host& host) {
  const std::string path = environment("CUDNN_ERRATA_JSON_FILE");
  if (path.empty()) return {};
  if (std::error_code ignored; !std::filesystem::exists(path, ignored)) {
    // cudnn-frontend also ignores a missing file.
    host.log(LogLevel::warning, cat("CUDNN_ERRATA_JSON_FILE: there is no file '", path, "'"));
    return {};
  }
  Errata errata = read_errata_file(path, host);
  std::erase_if(errata, [](const Erratum& erratum) { return erratum.engine != kCudnnEngine; });
  return errata;
}

}  // namespace kbay::detail
