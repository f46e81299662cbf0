#include "graph/defined_ops.hpp"

#include <algorithm>
#include <kbay/custom_op.hpp>
#include <mutex>

#include "base/access.hpp"
#include "base/fork.hpp"

namespace kbay {

using namespace detail;

namespace {

struct Source {
  std::string space;
  std::string path;
  std::function<std::string()> load;
  std::string failure{};
};

struct Defined {
  Mutex mutex;
  std::map<std::string_view, OpDef> ops;
  std::vector<Source> sources;

  const OpDef* find(std::string_view name) {
    const std::scoped_lock lock(mutex);
    const auto found = ops.find(name);
    return found == ops.end() ? nullptr : &found->second;
  }
};

// Never destroyed, because a static plan that points into it may outlive it.
Defined& defined() {
  static auto* const all = new Defined;
  return *all;
}

std::string_view space_of(std::string_view name) { return name.substr(0, name.find('.')); }

Attribute converted(const OpDef& op, const AttributeDef& wanted, const AttributeValue& given) {
  using enum AttributeKind;
  const auto* const whole = std::get_if<std::int64_t>(&given);
  if (whole != nullptr && wanted.kind == integers) return Shape{*whole};
  if (whole != nullptr && wanted.kind == number) return *whole;
  if (wanted.kind == text) refuse(op.name, ": ", wanted.name, " is text: call its C++ function");
  // In the order of both AttributeKind and AttributeValue.
  constexpr const char* kKinds[] = {"true or false", "an integer", "a number", "a list of integers",
                                    "a type"};
  const auto expected = static_cast<std::size_t>(wanted.kind == tensor ? boolean : wanted.kind);
  if (given.index() != expected)
    refuse(op.name, ": ", wanted.name, " has to be ", kKinds[expected]);
  return std::visit([](const auto& held) { return Attribute(held); }, given);
}

}  // namespace

std::vector<std::string> detail::define_ops(std::span<const kbay_op* const> ops,
                                            std::string_view space) {
  std::vector<OpDef> adapted;
  std::vector<std::string> names;
  for (const kbay_op* op : ops) {
    const std::string& name = names.emplace_back(adapted.emplace_back(adapt_op(*op)).name);
    if (space_of(name) != space)
      refuse("its op ", quote(name), " has to start with '", space, ".', after the file's name");
  }
  const std::scoped_lock lock(defined().mutex);
  for (const OpDef& op : adapted) defined().ops.emplace(op.name, op);
  return names;
}

void detail::add_op_source(const std::string& space, const std::string& path,
                           std::function<std::string()> load) {
  const std::scoped_lock lock(defined().mutex);
  if (std::ranges::count(defined().sources, path, &Source::path) == 0)
    defined().sources.push_back({space, path, std::move(load)});
}

const OpDef* detail::find_defined_op(std::string_view name) {
  Defined& all = defined();
  for (std::size_t next = 0; all.find(name) == nullptr; ++next) {
    std::unique_lock lock(all.mutex);
    if (next == all.sources.size()) break;
    if (all.sources[next].space != space_of(name)) continue;
    const std::function<std::string()> load = all.sources[next].load;
    lock.unlock();  // unlocked, because loading registers ops
    std::string failure = load();
    lock.lock();
    all.sources[next].failure = std::move(failure);
  }
  return all.find(name);
}

std::string detail::why_undefined(std::string_view name) {
  if (name.find('.') == std::string_view::npos) {
    std::vector<std::string> similar;
    for (const std::string_view op : op_names()) {
      if (op.substr(0, 2) == name.substr(0, 2)) similar.emplace_back(op);
    }
    return cat("unknown function ", quote(name),
               similar.empty() ? "" : "; similar: ", join(similar, ", "));
  }
  const std::scoped_lock lock(defined().mutex);
  std::vector<std::string> hints;
  for (const auto& [known, op] : defined().ops) {
    if (space_of(known) == space_of(name)) hints.push_back(cat("there is ", known));
  }
  for (const Source& source : defined().sources) {
    if (source.space == space_of(name) && !source.failure.empty())
      hints.push_back(cat(source.path, " is not loaded: ", source.failure));
  }
  if (hints.empty())
    hints.push_back(
        cat("no Runtime has found a plugin ", quote(space_of(name)), " that defines ops"));
  return cat("unknown function ", quote(name), "; ", join(hints, "; "));
}

void register_op(const kbay_op& definition) {
  const OpDef op = adapt_op(definition);
  const std::scoped_lock lock(defined().mutex);
  const OpDef& held = defined().ops.emplace(op.name, op).first->second;
  if (held.definition != op.definition) refuse("the op ", quote(op.name), " is already defined");
}

std::vector<Value> call_op(const Graph& graph, std::string_view name,
                           const std::vector<Value>& inputs,
                           const std::map<std::string, AttributeValue>& attributes) {
  const OpDef* const op = find_op(name);
  if (op == nullptr) refuse(why_undefined(name));
  Attributes given;
  for (const auto& [key, value] : attributes) {
    const auto wanted = std::ranges::find(op->attributes, key, &AttributeDef::name);
    if (wanted == op->attributes.end()) refuse(name, " has no attribute ", quote(key));
    given.set(wanted->name, converted(*op, *wanted, value));
  }
  return apply(Access::data(graph), *op, inputs, given);
}

std::vector<Value> call_op(std::string_view name, const std::vector<Value>& inputs,
                           const std::map<std::string, AttributeValue>& attributes) {
  const auto tensor = std::ranges::find_if(
      inputs, [](const Value& input) { return Access::graph(input) != nullptr; });
  if (tensor == inputs.end()) refuse(name, ": needs an operand that belongs to a graph");
  return call_op(tensor->graph(), name, inputs, attributes);
}

}  // namespace kbay
