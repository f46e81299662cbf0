#include "explore/listing.hpp"

#include <charconv>

#include "base/digest.hpp"
#include "base/message.hpp"
#include "print.hpp"
#include "program.hpp"

namespace kbay::cli {
namespace {

using detail::cat;

template <class Number>
Number leading_number(std::string_view text, int base) {
  Number number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number, base);
  return number;
}

std::string hexadecimal(Address number) {
  char digits[16];
  return {digits, std::to_chars(digits, digits + sizeof digits, number, 16).ptr};
}

/// A demangled name without what only makes it long.
std::string short_name(std::string_view symbol) {
  std::string name = filled(std::string(symbol), {{"(anonymous namespace)::", ""}});
  if (name.starts_with("void ")) name.erase(0, 5);
  int depth = 0;
  for (std::size_t at = name.size(); name.ends_with(')') && at-- > 0;) {
    depth += name[at] == ')' ? 1 : (name[at] == '(' ? -1 : 0);
    if (depth == 0) return name.substr(0, at);
  }
  return name;
}

/// Aligns the operands, and writes a branch's target as an offset or as a function's name.
std::string tidied(std::string_view text, const Routine& routine) {
  text = text.substr(0, text.find("  # "));
  const std::size_t gap = std::min(text.find_first_of(" \t"), text.size());
  std::string mnemonic(text.substr(0, gap));
  std::string operands(text.substr(std::min(text.find_first_not_of(" \t", gap), text.size())));
  operands.erase(operands.find_last_not_of(' ') + 1);
  if (const std::size_t label = operands.find(" <");
      label != std::string::npos && operands.ends_with('>')) {
    const std::size_t number = operands.find_last_of(" ,", label - 1) + 1;
    const auto target = leading_number<Address>(operands.substr(number), 16);
    const bool is_call = mnemonic == "call" || mnemonic == "bl" || target < routine.start;
    operands = operands.substr(0, number) +
               (is_call ? operands.substr(label + 2, operands.size() - label - 3)
                        : hexadecimal(target - routine.start));
  }
  if (!operands.empty()) mnemonic.resize(std::max<std::size_t>(mnemonic.size() + 1, 13), ' ');
  return mnemonic + operands;
}

/// Equal for equal code, wherever it and its data were loaded.
std::string digest_of(const Routine& routine) {
  constexpr std::size_t kLongestOffset = 8;  // hexadecimal digits; an address has more
  std::string code;
  for (const Instruction& instruction : routine.instructions) {
    const std::size_t number = instruction.text.rfind("0x");
    const bool has_address =
        number != std::string::npos && (instruction.text.find("[rip") != std::string::npos ||
                                        instruction.text.size() - number - 2 > kLongestOffset);
    code += instruction.text.substr(0, has_address ? number : std::string::npos);
  }
  return detail::digest(code).substr(0, 8);
}

}  // namespace

std::vector<Routine> disassemble(std::vector<std::string> arguments, const std::string& source) {
  arguments.insert(arguments.begin(), {"objdump", "--demangle", "--no-show-raw-insn"});
#if defined(__x86_64__)
  arguments.insert(arguments.begin() + 1, "--disassembler-options=intel");
#endif
  const ProgramResult result = run_program(arguments);
  if (!result.succeeded)
    throw Error(ErrorCode::unavailable,
                result.was_found ? result.output : "there is no objdump on PATH: install binutils");
  constexpr std::string_view kInlined = "inlined by ";
  std::vector<Routine> routines;
  int line = 0;
  int caller_line = 0;  // where the source calls an inline function of some header
  for (const std::string_view text : detail::split(result.output, '\n')) {
    const std::size_t tab = text.find(":\t");
    const std::size_t file = source.empty() ? std::string::npos : text.rfind("/" + source + ":");
    const int named_line = file == std::string::npos
                               ? 0
                               : leading_number<int>(text.substr(file + source.size() + 2), 10);
    if (const std::size_t label = text.find(" <"); text.starts_with('0') && text.ends_with(">:")) {
      routines.push_back({short_name(text.substr(label + 2, text.size() - label - 4)),
                          leading_number<Address>(text, 16)});
      line = 0;
    } else if (text.starts_with(kInlined)) {
      if (caller_line == 0) caller_line = named_line;
    } else if (text.starts_with('/')) {
      line = named_line;
    } else if (tab != std::string_view::npos && !routines.empty()) {
      Routine& routine = routines.back();
      const auto address = leading_number<Address>(text.substr(text.find_first_not_of(' ')), 16);
      routine.instructions.push_back({address - routine.start,
                                      tidied(text.substr(tab + 2), routine),
                                      line > 0 ? line : caller_line});
      caller_line = 0;
    }
  }
  return routines;
}

std::string listing_of(const Routine& routine, const Samples& samples, int total, bool abridges) {
  constexpr std::size_t kMostLines = 400;
  constexpr Address kContext = 64;  // bytes on each side of a sample
  int own = 0;
  for (const auto& [offset, count] : samples) own += count;
  std::string text = cat("; ", routine.name,
                         total > 0 ? cat(": ", 100 * own / total, "% of ", total, " samples") : "",
                         ", code ", digest_of(routine), "\n");
  abridges = abridges && routine.instructions.size() > kMostLines;
  int line = 0;
  std::size_t shown = 0;
  for (const Instruction& instruction : routine.instructions) {
    const auto near =
        samples.lower_bound(instruction.offset - std::min(instruction.offset, kContext));
    if (abridges && (shown == kMostLines || near == samples.end() ||
                     near->first > instruction.offset + kContext)) {
      if (!text.ends_with("...\n")) text += "        ...\n";
      continue;
    }
    ++shown;
    if (instruction.line != line) text += cat("; line ", line = instruction.line, "\n");
    const auto hits = samples.find(instruction.offset);
    char lead[32];
    std::snprintf(
        lead, sizeof lead, "%6s  %7s  ",
        hits == samples.end() ? "" : formatted("%.1f%%", 100.0 * hits->second / total).c_str(),
        hexadecimal(instruction.offset).c_str());
    text += cat(std::string_view(lead), instruction.text, "\n");
  }
  return text;
}

}  // namespace kbay::cli
