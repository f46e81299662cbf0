// The header-only C++ wrapper around plugin.h. docs/plugins.md is the guide.
#pragma once

#include <kbay/sdk/call.hpp>
#include <kbay/sdk/define.hpp>
#include <kbay/sdk/device.hpp>
#include <kbay/sdk/engine.hpp>
#include <kbay/sdk/pattern.hpp>
