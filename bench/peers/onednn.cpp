// oneDNN by itself, with OpenMP: primitives prepared once, and constant weights reordered once.
#include <dnnl.hpp>

#include "../worker.hpp"

namespace {

using dnnl::memory;

bench::Call sgemm(const bench::Job& job) {
  return [&job, m = job.output.shape[0], n = job.output.shape[1], k = job.inputs[0].shape[1]] {
    dnnl::sgemm('N', 'N', m, n, k, 1, job.inputs[0].floats(), k, job.inputs[1].floats(), n, 0,
                job.output.floats(), n);
  };
}

bench::Call prepare(const bench::Job& job) {
  if (job.variant == "sgemm") return sgemm(job);
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  dnnl::stream stream(engine);
  const memory::data_type half =
      job.dtype == "f16" ? memory::data_type::f16 : memory::data_type::bf16;
  const memory::data_type type = job.dtype == "f32" ? memory::data_type::f32 : half;
  const auto wrap = [&](const bench::Array& array) {
    return memory({array.shape, type, memory::format_tag::ab}, engine, array.data());
  };
  const memory from = wrap(job.inputs[0]);
  const memory to = wrap(job.output);
  std::vector<dnnl_exec_arg_t> arguments{{DNNL_ARG_SRC, from.get()}, {DNNL_ARG_DST, to.get()}};

  dnnl::primitive primitive;
  memory weights;
  if (job.op == "matmul") {
    weights = wrap(job.inputs[1]);
    const memory::desc any(job.inputs[1].shape, type, memory::format_tag::any);
    const dnnl::matmul::primitive_desc description(
        engine, from.get_desc(), job.constant ? any : weights.get_desc(), to.get_desc());
    if (description.weights_desc() != weights.get_desc()) {
      memory packed(description.weights_desc(), engine);
      dnnl::reorder(weights, packed).execute(stream, weights, packed);
      weights = packed;
    }
    arguments.push_back({DNNL_ARG_WEIGHTS, weights.get()});
    primitive = dnnl::matmul(description);
  } else {
    primitive = dnnl::eltwise_forward({engine, dnnl::prop_kind::forward_inference,
                                       dnnl::algorithm::eltwise_gelu_tanh, from.get_desc(),
                                       to.get_desc(), 0.0F, 0.0F});
  }
  return [primitive, stream, arguments, alive = std::vector{from, to, weights}, engine] {
    dnnl::error::wrap_c_api(
        dnnl_primitive_execute(primitive.get(), stream.get(), static_cast<int>(arguments.size()),
                               arguments.data()),
        "execute");
  };
}

}  // namespace

int main() { return bench::serve(prepare); }
