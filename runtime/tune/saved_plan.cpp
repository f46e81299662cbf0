// Plans as files. docs/tuning.md describes the format.
#include "base/access.hpp"
#include "base/digest.hpp"
#include "tune/planning.hpp"
#include "tune/stored.hpp"

namespace kbay {

using namespace detail;

namespace {

constexpr const char* kFormat = "kbay plan";
constexpr int kVersion = 1;
constexpr std::int64_t kMostBytes = std::int64_t{256} << 20;

using Setting = std::map<std::string, std::string>;

struct SavedPlan {
  Graph graph;
  PlanOptions options;
  Setting setting;
  SavedChoices choices{};
  /// Saved without graph passes: its choices refer to the original graph.
  bool predates_passes = false;
};

/// Takes the stricter of the saved and the given options, except that either may allow TF32, int8
/// or flushing subnormals.
PlanOptions combined(const Json& saved, PlanOptions options) {
  options.deterministic |= saved.at("deterministic").get<bool>();
  options.allow_tf32 |= saved.at("allow_tf32").get<bool>();
  options.allow_int8 |= saved.value("allow_int8", false);
  options.flush_subnormals |= saved.value("flush_subnormals", false);
  options.exact_specials |= saved.value("exact_specials", false);
  options.fuse &= saved.at("fuse").get<bool>();
  options.replay &= saved.at("replay").get<bool>();
  for (const std::string& name : saved.at("exclude").get<std::vector<std::string>>())
    options.exclude.push_back(name);
  for (const std::string& name : saved.value("skip_passes", std::vector<std::string>()))
    options.skip_passes.push_back(name);
  if (const Json& ceiling = saved.at("max_workspace_bytes"); !ceiling.is_null())
    options.max_workspace_bytes = std::min(integer_in<std::int64_t>(ceiling),
                                           options.max_workspace_bytes.value_or(INT64_MAX));
  return options;
}

SavedPlan read_plan(const std::string& path, const PlanOptions& options) try {
  const Json json = parse_json(read_whole_file(path, kMostBytes));
  if (!json.contains("format") || json["format"] != kFormat) bad_file("it is not a saved plan");
  if (const int version = integer_in<int>(json.at("version")); version != kVersion)
    bad_file("it is of version ", version, ", and this release reads version ", kVersion);
  SavedPlan saved{Graph::parse(json.at("graph").get<std::string>(), {}, "its graph"),
                  combined(json.at("options"), options), json.at("setting")};
  for (const auto& [region, choice] : json.at("choices").items()) saved.choices[region] = choice;
  saved.predates_passes = !json["options"].contains("skip_passes");
  return saved;
} catch (const Json::exception& error) {
  bad_file("cannot load '", path,
           "': it is damaged: ", std::string_view(error.what()).substr(0, 200));
} catch (const Error& error) {
  fail(error.code(), "cannot load '", path, "': ", error.what());
}

/// An added plugin does not count as a change, since the saved choices do not use it.
std::string first_change(const Setting& then, const Setting& now) {
  for (const auto& [name, value] : then) {
    const auto found = now.find(name);
    if (found == now.end())
      return cat("it was made with ", name, " ", value, ", which is not here");
    if (found->second != value)
      return cat("it was made for ", name, " '", value, "', and this is '", found->second, "'");
  }
  return "";
}

}  // namespace

void Plan::save(const std::string& path) const {
  const PlanOptions& options = data_->options;
  const std::string source = graph().to_text();
  // Fail here if the graph exceeds the parser's limits, since it could never be loaded.
  (void)Graph::parse(source);
  Json choices = Json::object();
  for (const auto& [neighbourhood, choice] : data_->choices)
    choices[digest(text_of(neighbourhood))] = choice;
  const Json ceiling = options.max_workspace_bytes ? Json(*options.max_workspace_bytes) : Json();
  const std::string text = print_json({{"format", kFormat},
                                       {"version", kVersion},
                                       {"graph", source},
                                       {"options",
                                        {{"deterministic", options.deterministic},
                                         {"allow_tf32", options.allow_tf32},
                                         {"allow_int8", options.allow_int8},
                                         {"flush_subnormals", options.flush_subnormals},
                                         {"exact_specials", options.exact_specials},
                                         {"fuse", options.fuse},
                                         {"replay", options.replay},
                                         {"exclude", options.exclude},
                                         {"skip_passes", options.skip_passes},
                                         {"max_workspace_bytes", ceiling}}},
                                       {"setting", setting_of(*data_->backend)},
                                       {"choices", choices}},
                                      1);

  replace_file(path, text);
}

Plan Backend::load_plan(const std::string& path, const PlanOptions& options) const {
  const SavedPlan saved = read_plan(path, options);
  std::string change = first_change(saved.setting, setting_of(*data_));
  if (change.empty() && !options.engines.empty()) change = "other engines are asked for";
  std::shared_ptr<PlanData> plan;
  try {
    PlanOptions as_saved = saved.options;
    if (saved.predates_passes) as_saved.skip_passes = {"all"};
    if (change.empty()) plan = make_plan(data_, saved.graph, as_saved, &saved.choices);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unsupported) throw;
    change = error.what();  // a saved choice no longer builds
  }
  if (!plan) plan = make_plan(data_, saved.graph, saved.options, nullptr);
  std::string& replanned = plan->origin.replanned;
  if (!change.empty()) replanned = change;
  if (!replanned.empty())
    data_->device->host().log(LogLevel::warning,
                              cat("'", path, "' is replanned from its graph: ", replanned));
  return Access::make<Plan>(std::move(plan));
}

}  // namespace kbay
