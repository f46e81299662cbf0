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
/// As printf writes it.
std::string formatted(const char* format, double value);
/// With each mark replaced by its word.
std::string filled(std::string text, const std::map<std::string, std::string>& words);
/// Quoted for a shell, where it needs that.
std::string shell_word(const std::string& text);
/// As text or an attribute's value in XML or HTML.
std::string as_markup(const std::string& text);

/// "cpu/gemm: matmul add"
std::string describe(const StepInfo& step);
/// A large tensor is shown by its corners.
std::string describe_passes(const std::map<std::string, int>& rewrites);
void print_tensor(const std::string& name, const Tensor& tensor);

}  // namespace kbay::cli
