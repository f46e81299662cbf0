#include "tune/stored.hpp"

#include "plan/standalone.hpp"

namespace kbay::detail {

void to_json(Json& json, const Choice& choice) {
  json = {{"nodes", choice.nodes},
          {"engine", choice.engine},
          {"knobs", choice.knobs},
          {"variant", choice.variant}};
}

void from_json(const Json& json, Choice& choice) {
  choice = {{}, json.at("engine"), json.at("knobs"), integer_in<int>(json.at("variant"))};
  for (const Json& node : json.at("nodes")) choice.nodes.push_back(integer_in<int>(node));
}

std::string text_of(const Region& region) {
  std::string text = Standalone(region).graph.to_text();
  // Graph text cannot express output alignment.
  text += "# outputs aligned to";
  for (const RegionTensor& tensor : region.tensors)
    text += tensor.escapes ? cat(" ", tensor.spec.alignment) : "";
  return text + "\n";
}

std::map<std::string, std::string> setting_of(const BackendData& backend) {
  const Device& device = *backend.device;
  std::map<std::string, std::string> setting{
      {"kbay", version()},
      {"backend", device.name().substr(0, device.name().find(':'))},
      {"device", device.info().description},
      {"architecture", device.info().architecture},
  };
  if (device.is_host()) setting["threads"] = cat(device.host().table()->threads);
  for (const Plugin& plugin : backend.plugins) {
    const std::string libraries = plugin.libraries();
    setting["plugin " + plugin.status.name] =
        cat(plugin.status.version, libraries.empty() ? "" : " with ", libraries);
  }
  return setting;
}

}  // namespace kbay::detail
