#include <algorithm>
#include <charconv>
#include <set>

#include "conform/families.hpp"

namespace kbay::conform {
namespace {

/// Replaces each integer in square brackets by `replace(number, is_in_declaration)`.
template <class Replace>
std::string with_lists_changed(const std::string& text, Replace replace) {
  std::string changed;
  bool in_list = false;
  bool in_declaration = false;
  for (const char *at = text.data(), *const end = at + text.size(); at != end;) {
    std::int64_t number = 0;
    const auto [stop, problem] = std::from_chars(at, end, number);
    if (in_list && problem == std::errc{}) {
      changed += std::to_string(replace(number, in_declaration));
      at = stop;
      continue;
    }
    // In a declaration, the bracket directly follows the dtype.
    if (*at == '[') in_declaration = !changed.empty() && std::isalnum(changed.back() & 0xff) != 0;
    in_list = *at == '[' || (in_list && *at != ']');
    changed += *at++;
  }
  return changed;
}

}  // namespace

Resizable::Resizable(std::string graph) : text(std::move(graph)) {
  std::set<std::int64_t> found;
  with_lists_changed(text, [&](std::int64_t number, bool in_declaration) {
    if (in_declaration && number > 1) found.insert(number);
    return number;
  });
  sizes.assign(found.rbegin(), found.rend());
}

std::string Resizable::operator()(Draw& draw) const {
  constexpr std::size_t kMostSwept = 3;
  constexpr SizeLimits kLimits{1e5, 1e6};  // low, since one tensor may have all the sizes
  std::vector<std::int64_t> drawn(std::min(sizes.size(), kMostSwept));
  if (!drawn.empty()) draw.fill_sizes(drawn, kLimits);
  while (drawn.size() < sizes.size()) drawn.push_back(draw.from_one_to(sizes[drawn.size()]));
  // A size may be tied to an attribute, such as `groups`. Keeping it makes the graph valid again.
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if (draw.flag_on_retry()) drawn[i] = sizes[i];
  }
  return with_lists_changed(text, [&](std::int64_t number, bool in_declaration) {
    constexpr std::int64_t kHighestAxis = 7;  // elsewhere a small number is more likely an axis
    const auto place = std::ranges::find(sizes, number);
    return place == sizes.end() || (!in_declaration && number <= kHighestAxis)
               ? number
               : drawn[place - sizes.begin()];
  });
}

Choices Resizable::own_choices() const {
  Choices own;
  for (const std::int64_t size : sizes) own.push_back(size - 1);
  return own;
}

}  // namespace kbay::conform
