// A progress bar on stderr. If that is not a terminal, it prints one line per step.
#pragma once

#include <unistd.h>

#include <cstdio>
#include <kbay/trainer.hpp>

namespace example::gpt2 {

inline void show_progress(std::int64_t done, std::int64_t steps, const kbay::StepMetrics& metrics,
                          double seconds) {
  constexpr std::int64_t kWidth = 20;
  const bool redraws = isatty(STDERR_FILENO) != 0;
  const std::string bar(done * kWidth / steps, '#');
  const auto left = static_cast<long long>(seconds * static_cast<double>(steps - done));
  std::fprintf(stderr, "%s[%-20s] %lld/%lld  loss %.4f  %.2f s/step  %lld:%02lld left%s%s",
               redraws ? "\r\033[K" : "", bar.c_str(), static_cast<long long>(done),
               static_cast<long long>(steps), metrics.loss(), seconds, left / 60, left % 60,
               metrics.overflow() ? "  overflow" : "", redraws && done < steps ? "" : "\n");
}

}  // namespace example::gpt2
