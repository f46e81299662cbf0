// The whole C++ API except <kbay/eigen.hpp>, which needs Eigen.
#pragma once

#include <kbay/cache.hpp>
#include <kbay/check.hpp>
#include <kbay/custom_op.hpp>
#include <kbay/diff.hpp>
#include <kbay/dlpack.hpp>
#include <kbay/evaluate.hpp>
#include <kbay/io.hpp>
#include <kbay/layers.hpp>
#include <kbay/loss_scaler.hpp>
#include <kbay/nn.hpp>
#include <kbay/ops.hpp>
#include <kbay/ranks.hpp>
#include <kbay/runtime.hpp>
#include <kbay/trainer.hpp>
