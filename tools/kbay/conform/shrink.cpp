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
    // A fault in a tail needs only the size's remainder. These steps also make the next ones quick.
    for (std::size_t place = 0; place < choices.size(); ++place) {
      for (const std::int64_t tile : {1, 4, 8, 16, 32, 64}) {
        if (lowers(place, choices[place] % tile)) break;
      }
    }
    // A fault in the blocking needs a least size.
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
