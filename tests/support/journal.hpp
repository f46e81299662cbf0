// Progress that outlives the process. With KBAY_TEST_JOURNAL=FILE, the start and the end of each
// test and item are appended to FILE. scripts/check_gpu.py reads there what was in flight at a hang
// or a crash, and runs the rest in a new process.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace test {

/// Calls `body` with the place of each item, on several threads. Items that an earlier process
/// ended are skipped. Those that it left in flight run first and alone, to single out the culprit.
void run_items(const std::vector<std::string>& items, const std::function<void(std::size_t)>& body);

/// Whether an earlier process has run a part of the tests.
bool is_resumed();

/// With a journal, exits if the device no longer works, as after an illegal address on a GPU. Every
/// later result would be a false failure.
void exit_if_device_is_lost(const std::string& failure);

}  // namespace test
