// The test device "arena" has scripted engines and a fake clock that only they advance. So
// autotuning on it has a known result, whatever the machine's load.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace arena {

enum class Fault {
  none,
  one_wrong_element,  ///< away from every edge
  one_unwritten_element,
  wrong_by_a_little,
  writes_past_output,
  writes_between_elements,
  writes_input,
  writes_past_workspace,
  fails_to_build,
  fails_to_run,
  fails_later,  ///< on its fifth run
  stops_later,  ///< does nothing from its second run on
  does_nothing,
  clamps_at_six,
  loses_nan,
  out_of_memory,
};

/// A scripted engine, which runs pointwise ops, matmul and sum on f32.
struct Engine {
  std::string name;
  double seconds = 1;  ///< time per run on the fake clock
  Fault fault = Fault::none;
  double estimate = 0;
  bool fuses = false;
  std::string knobs{};
  std::uint32_t notes = 0;
  std::int64_t workspace_bytes = 0;
  std::string only_op{};  ///< if set, the engine declines all other ops
};

struct Script {
  std::vector<Engine> engines{};
  double noise = 0;  ///< timing jitter: each run takes up to this fraction longer
  std::string libraries = "cudnn=91900";
  std::map<std::string, int> runs{};
};

constexpr const char* kScriptExtension = "arena/script";

}  // namespace arena
