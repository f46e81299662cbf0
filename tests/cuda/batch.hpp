// Joins many kernels into one source, since compiler startup costs more than compiling a kernel.
#pragma once

#include <sstream>
#include <string>

namespace test {

/// A kernel's text in the namespace k<number>, with its entry named kernel_<number>.
inline std::string enclosed(const std::string& text, std::size_t number) {
  std::string body;
  std::string undefinitions;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("#define ENTRY ")) line = "#define ENTRY kernel_" + std::to_string(number);
    if (line.starts_with("#define "))
      undefinitions += "#undef " + line.substr(8, line.find(' ', 8) - 8) + "\n";
    body += line + "\n";
  }
  return "namespace k" + std::to_string(number) + " {\n" + body + "}\n" + undefinitions;
}

}  // namespace test
