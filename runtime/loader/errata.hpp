// Rules that block engines, in cudnn-frontend's format. docs/errata.md describes it.
#pragma once

#include <kbay/runtime.hpp>

namespace kbay::detail {

class Host;

using Version = std::vector<std::int64_t>;
/// The leading numbers of a version such as "1.2.3-beta", without trailing zeros.
Version version_of(std::string_view text);

struct VersionRange {
  Version start{};
  std::optional<Version> end{};  ///< exclusive: the first version with the fix

  [[nodiscard]] bool holds(const Version& version) const {
    return version >= start && (!end || version < *end);
  }
};

struct Erratum {
  std::string name;      ///< identifies the rule and its source
  std::string path{};    ///< the file that it came from, if any
  std::string digest{};  ///< a hash of the whole JSON text that it came from
  std::string operation{};
  std::string engine{};
  std::vector<std::string> knobs{};
  std::optional<Shape> input_shape{};  ///< in the op's own order of axes
  std::optional<Shape> filter_shape{};
  std::vector<std::string> architectures{};
  VersionRange plugin_versions{};
  VersionRange cudnn_versions{};
};
using Errata = std::vector<Erratum>;

Errata parse_errata(std::string_view text, const std::string& source, const Host& host);
/// The rules from the options and from KBAY_ERRATA_FILE.
Errata application_errata(const RuntimeOptions& options, const Host& host);
/// The rules from CUDNN_ERRATA_JSON_FILE that apply to cuDNN's engines.
Errata cudnn_errata(const Host& host);

}  // namespace kbay::detail
