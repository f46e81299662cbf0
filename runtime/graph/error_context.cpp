#include "graph/error_context.hpp"

#include "base/access.hpp"
#include "graph/graph_data.hpp"

namespace kbay {

using namespace detail;

namespace {

struct OpenScope {
  std::string name;
  const char* file;
  int line;
};

thread_local std::vector<OpenScope> open_scopes;

}  // namespace

ErrorScope::ErrorScope(std::string name, const char* file, int line) {
  open_scopes.push_back({std::move(name), file, line});
}

ErrorScope::~ErrorScope() { open_scopes.pop_back(); }

std::string detail::context_of(const Call& call) {
  std::string text;
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    if (Access::graph(call.inputs[i]) != call.graph) continue;
    if (const int input = call.graph->input_behind(Access::id(call.inputs[i])); input != kNone) {
      const Port& port = call.graph->inputs[input].port;
      text += cat("\n  operand ", i + 1, " is from the input ", quote(port.name), ", ", port.spec);
    }
  }
  for (auto scope = open_scopes.rbegin(); scope != open_scopes.rend(); ++scope) {
    text += cat("\n  ", scope->name.empty() ? "" : cat("in ", scope->name),
                scope->name.empty() || scope->file == nullptr ? "" : ", ",
                scope->file == nullptr ? "" : cat("at ", scope->file, ":", scope->line));
  }
  return text;
}

}  // namespace kbay
