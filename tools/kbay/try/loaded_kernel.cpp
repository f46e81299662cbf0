#include "try/loaded_kernel.hpp"

#include <dlfcn.h>
#include <execinfo.h>
#include <sys/time.h>

#include <atomic>
#include <bit>
#include <csignal>
#include <cstring>

#include "base/message.hpp"
#include "child.hpp"
#include "conform/guard_pages.hpp"
#include "explore/cost.hpp"

namespace kbay::cli {
namespace {

using detail::cat;

/// What the signal handler knows.
struct {
  const CompiledKernel* compiled = nullptr;
  std::string file;
  Address base = 0;
  double timeout = 0;
  std::atomic<int> active_calls = 0;
} current;

bool is_in_library(Address address) {
  Dl_info home{};
  return dladdr(std::bit_cast<void*>(address), &home) != 0 &&
         std::bit_cast<Address>(home.dli_fbase) == current.base;
}

/// The innermost line of the kernel's file on the stack, as "kernel.c:12: ".
std::string source_position(const void* context) {
  std::vector<Address> addresses{program_counter(context)};
  if (!is_in_library(addresses[0])) {
    void* frames[64];
    // A return address is that of the instruction after the call.
    for (void* const frame : std::span(frames, backtrace(frames, std::size(frames))))
      addresses.push_back(std::bit_cast<Address>(frame) - 1);
  }
  for (const Address address : addresses) {
    const int line = is_in_library(address) ? current.compiled->line_at(address - current.base) : 0;
    if (line > 0) return cat(current.file, ":", line, ": ");
  }
  return "";
}

std::string cause_of(int signal, const siginfo_t& fault) {
  if (signal == SIGALRM)
    return cat("it hung: one call has not returned after ", formatted("%.3g", current.timeout),
               " s");
  if (signal == SIGFPE) return "it crashed: an integer was divided by zero";
  if (signal != SIGSEGV) return cat("it crashed: ", strsignal(signal));
  if (fault.si_code == SI_KERNEL)
    return "it crashed on a wild pointer, or in an aligned vector load or store: tensors are "
           "aligned only to their elements";
  const std::string overrun = conform::GuardedPages::describe_fault(fault.si_addr);
  if (!overrun.empty()) return "out of bounds: " + overrun;
  constexpr Address kSmall = 1 << 16;
  return std::bit_cast<Address>(fault.si_addr) < kSmall
             ? "it crashed on a null pointer, or on a size that it took for a pointer"
             : "it crashed on an address outside every tensor, or its stack has overflowed";
}

// The handler is not async-signal-safe. If that makes it hang, the parent's timeout ends it.
void report_faults() {
  static std::array<char, 1 << 18> handler_stack;  // its own stack may be what has overflowed
  const stack_t stack{handler_stack.data(), 0, handler_stack.size()};
  sigaltstack(&stack, nullptr);
  struct sigaction action{};
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  action.sa_sigaction = [](int signal, siginfo_t* fault, void* context) {
    if (current.active_calls == 0)
      Child::die(cat("the process crashed outside the kernel, which may have damaged its memory: ",
                     strsignal(signal)));
    Child::die(source_position(context) + cause_of(signal, *fault));
  };
  for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP, SIGALRM})
    sigaction(signal, &action, nullptr);
}

void set_alarm(double seconds) {
  const itimerval timer{
      {}, {static_cast<time_t>(seconds), static_cast<suseconds_t>(std::fmod(seconds, 1) * 1e6)}};
  setitimer(ITIMER_REAL, &timer, nullptr);
}

/// Pointers and 64-bit integers are passed alike, and a function ignores arguments beyond its own.
template <std::size_t... I>
void call_with_words(void* function, const Arguments& words, std::int64_t repeats,
                     std::index_sequence<I...>) {
  const auto typed =
      reinterpret_cast<void (*)(decltype(static_cast<std::intptr_t>(I))...)>(function);
  for (std::int64_t i = 0; i < repeats; ++i) typed(words[I]...);
}

}  // namespace

LoadedKernel::LoadedKernel(const CompiledKernel& compiled, const KernelSource& source,
                           const KernelGraph& kernel_graph, Backend on)
    : backend(std::move(on)), graph(kernel_graph), uses_threads(compiled.uses_threads) {
  void* const library = dlopen(compiled.library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library != nullptr) function_ = dlsym(library, compiled.function.c_str());
  if (function_ == nullptr)
    detail::fail(ErrorCode::plugin, "it cannot be loaded: ", detail::text_or_empty(dlerror()));
  Dl_info home{};
  dladdr(function_, &home);
  current.compiled = &compiled;
  current.file = source.file_name();
  current.base = std::bit_cast<Address>(home.dli_fbase);
  report_faults();
}

Arguments LoadedKernel::arguments_for(const std::vector<Tensor>& tensors,
                                      const Sizes& sizes) const {
  Arguments words;
  for (const Tensor& tensor : tensors) words.push_back(std::bit_cast<std::intptr_t>(tensor.data()));
  for (const std::string& name : graph.size_names()) words.push_back(sizes.at(name));
  return words;
}

double LoadedKernel::run(Arguments arguments, std::int64_t repeats) const {
  constexpr std::size_t kFewWords = 8;  // passing all the others would slow a short call
  constexpr std::size_t kAllWords = KernelGraph::kMostArguments + 1;
  const std::size_t count = arguments.size();
  arguments.resize(kAllWords);
  const std::shared_ptr<void> finish(nullptr, [](void*) {
    if (--current.active_calls == 0) set_alarm(0);
  });
  if (current.active_calls++ == 0) set_alarm(current.timeout = timeout);
  return detail::device_seconds(backend, [&](void* stream) {
    arguments[count] = std::bit_cast<std::intptr_t>(stream);
    count < kFewWords
        ? call_with_words(function_, arguments, repeats, std::make_index_sequence<kFewWords>())
        : call_with_words(function_, arguments, repeats, std::make_index_sequence<kAllWords>());
  });
}

Samples LoadedKernel::samples_of(const std::function<void()>& calls) const {
  Samples own;
  for (const auto& [address, count] : sample(calls))
    own[is_in_library(address) ? address - current.base : 0] += count;
  return own;
}

}  // namespace kbay::cli
