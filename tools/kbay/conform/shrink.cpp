#include "conform/shrink.hpp"

namespace kbay::conform {

Choices shrink(Choices choices, const std::function<bool(const Choices&)>& still_fails) {
  const auto lowers = [&](std::size_t place, std::int64_t value) {
    Choices lower = choices;
    lower[place] = value;
    if (value >= choices[place] || !still_fails(lower)) return false;
    choices = std::move(lower);
    return true;
  };
  for (Choices before; before != choices;) {
    before = choices;
    // A bug in tail handling depends only on the size modulo the tile. Trying that first also
    // speeds up the search below.
    for (std::size_t place = 0; place < choices.size(); ++place) {
      for (const std::int64_t tile : {1, 4, 8, 16, 32, 64}) {
        if (lowers(place, choices[place] % tile)) break;
      }
    }
    // A bug in the blocking needs some minimum size, so bisect for it.
    for (std::size_t place = 0; place < choices.size(); ++place) {
      for (std::int64_t passing = 0; passing + 1 < choices[place];) {
        const std::int64_t middle = (passing + choices[place]) / 2;
        if (!lowers(place, middle)) passing = middle;
      }
    }
  }
  return choices;
}

}  // namespace kbay::conform
