// Serialization shared by the autotuning cache and saved plans.
#pragma once

#include "base/json.hpp"
#include "plan/engines.hpp"

namespace kbay::detail {

void to_json(Json& json, const Choice& choice);
void from_json(const Json& json, Choice& choice);

/// The region as graph text, which is the same in every process.
std::string text_of(const Region& region);

/// What a choice depends on besides the graph and the options: the device and all versions.
std::map<std::string, std::string> setting_of(const BackendData& backend);

}  // namespace kbay::detail
