#include "conform/sweep.hpp"

#include <charconv>

#include "base/message.hpp"

namespace kbay::conform {
namespace {

using detail::cat;

struct Slot {
  SizeClass sizes;
  int index;  ///< among the round's slots of its kind
  bool planted;
};

/// The kinds of cases in a round, spread evenly, so that a short sweep has some of each.
const std::vector<Slot>& round_of_cases() {
  static const std::vector<Slot> slots = [] {
    using enum SizeClass;
    struct Kind {
      SizeClass sizes;
      int count;
      bool planted;
    };
    std::multimap<double, Slot> spread;
    for (const auto [sizes, count, planted] : {Kind{tails, 64, false},
                                               {tiny, 24, false},
                                               {medium, 8, false},
                                               {aligned, 12, false},
                                               {large, 7, false},
                                               {tiny, 8, true},
                                               {medium, 24, true},
                                               {aligned, 8, true},
                                               {large, 1, true}}) {
      // The large case with an injected NaN uses a later index, whose sizes are below the limit.
      for (int i = 0; i < count; ++i)
        spread.insert({(i + 0.5) / count, {sizes, sizes == large && planted ? 7 : i, planted}});
    }
    std::vector<Slot> all;
    for (const auto& [time, slot] : spread) all.push_back(slot);
    return all;
  }();
  return slots;
}

constexpr int kAttempts = 16;
constexpr int kProbeAttempts = 32;

// Weighted: most engines take contiguous tensors, and unaligned ones expose every out-of-bounds
// read.
constexpr Layout kLayoutChoices[] = {Layout::dense,     Layout::unaligned, Layout::unaligned,
                                     Layout::unaligned, Layout::dense,     Layout::reversed_axes,
                                     Layout::padded,    Layout::backwards, Layout::repeated};

DrawnCase drawn_from(const Family& family, Draw draw, DrawnCase made) {
  made.layout = kLayoutChoices[draw.below(std::size(kLayoutChoices))];
  made.graph = family.graph(draw);
  made.choices = draw.choices();
  return made;
}

}  // namespace

std::int64_t choice_of(Layout layout) {
  return std::ranges::find(kLayoutChoices, layout) - std::begin(kLayoutChoices);
}

DrawnCase DrawnCase::redrawn(const Family& family, const Choices& others) const {
  return drawn_from(family, Draw(others), *this);
}

Sweep::Sweep(std::vector<Family> families, const SweepOptions& options)
    : families_(std::move(families)), options_(options) {
  for (std::size_t family = 0; family < families_.size() && options.rounds > 0; ++family) {
    for (std::int64_t number = 1; number <= std::ssize(round_of_cases()); ++number) {
      if (!is_kept({family, number})) continue;
      urgent_.push_back({family, 0});
      break;
    }
  }
}

void Sweep::restrict_to(const std::string& wanted) {
  is_restricted_ = true;
  urgent_.clear();
  Ticket ticket{0, 0};
  std::from_chars(wanted.data() + (wanted.rfind('-') + 1), wanted.data() + wanted.size(),
                  ticket.number);
  for (; ticket.family < families_.size(); ++ticket.family) {
    if (id(ticket) == wanted) urgent_.push_back(ticket);
  }
}

bool Sweep::is_kept(const Ticket& ticket) const {
  return (ticket.family * round_of_cases().size() + ticket.number - 1) % options_.every == 0;
}

std::optional<Sweep::Ticket> Sweep::next() {
  while (urgent_.empty() && !turns_.empty()) {
    const Ticket due = turns_.front();
    turns_.pop_front();
    if (due.number / std::ssize(round_of_cases()) < options_.rounds)
      turns_.push_back({due.family, due.number + 1});
    if (is_kept(due)) return due;
  }
  if (urgent_.empty()) return std::nullopt;
  const Ticket due = urgent_.front();
  urgent_.pop_front();
  return due;
}

std::string Sweep::id(const Ticket& ticket) const {
  return cat("sweep-", family(ticket).name, "-", ticket.number);
}

DrawnCase Sweep::draw(const Ticket& ticket) const {
  // Seed from the family's name, so that a case does not depend on which other families exist.
  std::uint64_t seed = options_.seed * 1'000'003 + ticket.number;
  for (const char c : family(ticket).name) seed = seed * 131 + c;
  const std::vector<Slot>& slots = round_of_cases();
  Slot slot{SizeClass::tiny, ticket.attempt, false};
  if (ticket.number > 0) {
    slot = slots[(ticket.number - 1) % slots.size()];
    if (slot.sizes == SizeClass::large)
      slot.index += static_cast<int>((ticket.number - 1) / std::ssize(slots) % 2) * 7;
  } else {
    using enum SizeClass;
    slot.sizes = ticket.attempt + 4 >= kProbeAttempts
                     ? large
                     : std::array{medium, aligned, tiny, aligned}[ticket.attempt % 4];
  }
  return drawn_from(family(ticket), Draw(slot.sizes, seed, slot.index, ticket.attempt),
                    {.graph = {}, .planted = slot.planted, .seed = seed % 10'000});
}

bool Sweep::retry(const Ticket& ticket) {
  if (ticket.attempt + 1 == (ticket.number == 0 ? kProbeAttempts : kAttempts)) return false;
  urgent_.push_front({ticket.family, ticket.number, ticket.attempt + 1});
  return true;
}

void Sweep::follow_up(const Ticket& ticket, bool goes_on) {
  if (goes_on && ticket.number == 0 && !is_restricted_) turns_.push_back({ticket.family, 1});
  if (!goes_on)
    std::erase_if(turns_, [&](const Ticket& due) { return due.family == ticket.family; });
}

std::size_t Sweep::left() const {
  std::size_t count = urgent_.size();
  for (Ticket due : turns_) {
    for (; due.number <= std::ssize(round_of_cases()); ++due.number) count += is_kept(due) ? 1 : 0;
  }
  return count;
}

}  // namespace kbay::conform
