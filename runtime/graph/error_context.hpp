#pragma once

#include "graph/op.hpp"

namespace kbay::detail {

/// Lines to append to an error from a call in C++: the inputs that its operands come from, and the
/// enclosing ErrorScopes.
std::string context_of(const Call& call);

}  // namespace kbay::detail
