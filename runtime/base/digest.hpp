#pragma once

#include <kbay/error.hpp>
#include <string>

namespace kbay::detail {

/// A 128-bit hash in hexadecimal, the same on every machine.
KBAY_API std::string digest(std::string_view bytes);

}  // namespace kbay::detail
