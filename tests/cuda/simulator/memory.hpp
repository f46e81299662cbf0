#pragma once

namespace simulator {

/// Whether the address is device memory of a dry run.
bool is_dry_run_memory(const void* address);

}  // namespace simulator
