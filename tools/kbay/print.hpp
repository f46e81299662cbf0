#pragma once

#include <kbay/kbay.hpp>
#include <nlohmann/json.hpp>

namespace kbay::cli {

using Json = nlohmann::ordered_json;

void print_json(const Json& object);
Json to_json(const StepInfo& step);
/// Nested lists. JSON has no NaN or infinity, so those are the strings "nan", "inf" and "-inf".
Json to_json(const Tensor& tensor);

using Rows = std::vector<std::vector<std::string>>;
std::string as_table(const Rows& rows);
/// Formats one value with a printf format.
std::string formatted(const char* format, double value);
/// Three digits with a metric prefix, as in "12.6 MB".
std::string with_prefix(double value, const std::string& unit);
/// "870 us", "1.25 ms"
std::string describe_time(double microseconds);
/// From the keys `roofline` and `bound`: "87% (arithmetic)", or "-".
std::string describe_place(const Json& holder);
/// Replaces each key of `words` in `text` by its value.
std::string filled(std::string text, const std::map<std::string, std::string>& words);
/// Quotes the text for a shell, if necessary.
std::string shell_word(const std::string& text);
/// Escapes text for XML or HTML content and attribute values.
std::string as_markup(const std::string& text);

/// "cpu/gemm: matmul add"
std::string describe(const StepInfo& step);
/// Summarizes the rewrites that the graph passes made.
std::string describe_passes(const std::map<std::string, int>& rewrites);
std::string describe_estimate(std::int64_t launches, double bytes, double least_us);
/// For a large tensor, only the first and last few entries of each axis are shown.
void print_tensor(const std::string& name, const Tensor& tensor);

}  // namespace kbay::cli
