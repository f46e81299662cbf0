// PyTorch's eager kernels, called from C++ without autograd, into outputs that already exist.
#include <ATen/Parallel.h>
#include <ATen/ops/addcmul.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/mm.h>
#include <c10/core/InferenceMode.h>

#include "../worker.hpp"

namespace {

bench::Call prepare(const bench::Job& job) {
  static const c10::InferenceMode no_autograd;
  at::set_num_threads(job.threads);
  const at::ScalarType half = job.dtype == "f16" ? at::kHalf : at::kBFloat16;
  const auto wrap = [&](const bench::Array& array) {
    return at::from_blob(array.data(), array.shape, job.dtype == "f32" ? at::kFloat : half);
  };
  std::vector<at::Tensor> x;
  for (const bench::Array& input : job.inputs) x.push_back(wrap(input));
  at::Tensor y = wrap(job.output);
  if (job.op == "matmul") return [x, y]() mutable { at::mm_out(y, x[0], x[1]); };
  if (job.op == "gelu_tanh") return [x, y]() mutable { at::gelu_out(y, x[0], "tanh"); };
  return [x, y]() mutable { at::gelu_(at::addcmul_out(y, x[2], x[0], x[1]), "tanh"); };
}

}  // namespace

int main() { return bench::serve(prepare); }
