#include "kernel.hpp"

#include <cublasLt.h>
#include <fmt/format.h>

#include <bit>

#include "gpu.hpp"

namespace kbay::cuda::cublaslt {
namespace {

constexpr std::uint64_t kMostWorkspace = std::uint64_t{32} << 20;  // recommended for Hopper

void check(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) [[likely]]
    return;
  kbay_status code = KBAY_FAILED;
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) code = KBAY_UNSUPPORTED;
  if (status == CUBLAS_STATUS_ALLOC_FAILED) code = KBAY_OUT_OF_MEMORY;
  throw sdk::Failure(code, fmt::format("{}: {}", call, cublasLtGetStatusString(status)));
}

/// `value` must have exactly the type that cublasLt.h documents for the attribute.
template <class Setter, class Descriptor, class Attribute, class Value>
void set(Setter setter, Descriptor& descriptor, Attribute attribute, Value value) {
  check(setter(&descriptor, attribute, static_cast<const void*>(&value), sizeof value),
        "setting an attribute");
}

struct Handle {
  cublasLtHandle_t raw = nullptr;
  Handle() { check(cublasLtCreate(&raw), "cublasLtCreate"); }
};

cudaDataType type_of(kbay_dtype dtype) {
  if (sdk::is_half(dtype)) return dtype == KBAY_F16 ? CUDA_R_16F : CUDA_R_16BF;
  if (!sdk::is_float(dtype)) return dtype == KBAY_I8 ? CUDA_R_8I : CUDA_R_32I;
  return dtype == KBAY_F32 ? CUDA_R_32F : CUDA_R_64F;
}

std::uint32_t epilogue_of(const Product& product) {
  const bool bias = product.bias.has_value();
  if (product.activation == Activation::relu)
    return bias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
  if (product.activation == Activation::gelu_tanh_grad)
    return bias ? CUBLASLT_EPILOGUE_DGELU_BGRAD : CUBLASLT_EPILOGUE_DGELU;
  if (product.aux) return bias ? CUBLASLT_EPILOGUE_GELU_AUX_BIAS : CUBLASLT_EPILOGUE_GELU_AUX;
  if (product.activation == Activation::gelu_tanh)
    return bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
  return bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
}

/// Algorithm 66 is reported to give wrong results where split-K does not divide K.
bool is_faulty(const cublasLtMatmulAlgo_t& algorithm, Index depth) {
  const auto read = [&](cublasLtMatmulAlgoConfigAttributes_t which) {
    std::int32_t value = 0;
    check(cublasLtMatmulAlgoConfigGetAttribute(&algorithm, which, &value, sizeof value, nullptr),
          "reading an algorithm");
    return value;
  };
  return read(CUBLASLT_ALGO_CONFIG_ID) == 66 &&
         depth % std::max(read(CUBLASLT_ALGO_CONFIG_SPLITK_NUM), 1) != 0;
}

Index alignment_of(const std::optional<Operand>& operand) {
  return operand ? operand->tensor.alignment : KBAY_BUFFER_ALIGNMENT;
}

class Matmul : public sdk::Kernel {
 public:
  Matmul(const Product& product, const Gemm& gemm, bool tf32, int heuristic,
         const kbay_target& target)
      : handle_(per_gpu<Handle>(target.device->index).raw),
        gemm_(gemm),
        dtype_(product.result.tensor.dtype),
        tf32_(tf32),
        epilogue_(epilogue_of(product)),
        bias_(product.bias ? product.bias->id : -1),
        aux_(product.aux ? product.aux->id : -1) {
    describe(a_, gemm.a, product.left.tensor.dtype);
    describe(b_, gemm.b, product.left.tensor.dtype);
    describe(d_, gemm.d, dtype_);
    choose(heuristic, std::min<std::uint64_t>(target.max_workspace_bytes, kMostWorkspace),
           alignment_of(product.bias), alignment_of(product.aux));
  }

  [[nodiscard]] std::int64_t workspace_bytes() const override {
    return static_cast<std::int64_t>(choice_.workspaceSize);
  }

  void run(const kbay_run& run) const override {
    static constexpr double kDoubles[] = {1, 0};
    static constexpr float kFloats[] = {1, 0};
    static constexpr std::int32_t kIntegers[] = {1, 0};
    const auto scalar = [&](int which) -> const void* {
      if (dtype_ == KBAY_F64) return &kDoubles[which];
      if (dtype_ == KBAY_I32) return &kIntegers[which];
      return &kFloats[which];
    };
    // The descriptor holds this run's pointers, so threads cannot share one.
    cublasLtMatmulDescOpaque_t operation;
    const auto address = [&](int id) { return id < 0 ? nullptr : sdk::address(run.buffers[id]); };
    describe(operation, address(bias_), address(aux_));

    for (Index call = codegen::iterations(gemm_.calls); call-- > 0;) {
      char* at[] = {sdk::address(run.buffers[gemm_.a.id]), sdk::address(run.buffers[gemm_.b.id]),
                    sdk::address(run.buffers[gemm_.d.id])};
      Index rest = call;
      for (const codegen::Loop& loop : gemm_.calls) {
        for (int i = 0; i < 3; ++i)
          at[i] += rest % loop.size * loop.strides[i] * sdk::size_of(dtype_);
        rest /= loop.size;
      }
      // With beta = 0, C is never read.
      check(cublasLtMatmul(handle_, &operation, scalar(0), at[0], &a_, at[1], &b_, scalar(1), at[2],
                           &d_, at[2], &d_, &choice_.algo, sdk::address(run.workspace),
                           choice_.workspaceSize, stream_of(run.stream)),
            "cublasLtMatmul");
    }
  }

 private:
  void describe(cublasLtMatrixLayoutOpaque_t& layout, const Matrix& matrix,
                kbay_dtype dtype) const {
    check(cublasLtMatrixLayoutInit(&layout, type_of(dtype), matrix.rows, matrix.columns,
                                   matrix.leading),
          "cublasLtMatrixLayoutInit");
    if (gemm_.batch == 1) return;
    const auto put = cublasLtMatrixLayoutSetAttribute;
    set(put, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(gemm_.batch));
    set(put, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
  }

  void describe(cublasLtMatmulDescOpaque_t& operation, const void* bias, const void* aux) const {
    const kbay_dtype scale = sdk::is_half(dtype_) ? KBAY_F32 : dtype_;
    cublasComputeType_t compute = tf32_ ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    if (scale != KBAY_F32) compute = scale == KBAY_F64 ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32I;
    check(cublasLtMatmulDescInit(&operation, compute, type_of(scale)), "cublasLtMatmulDescInit");
    const auto put = cublasLtMatmulDescSetAttribute;
    const auto form = [](const Matrix& matrix) -> std::int32_t {
      return matrix.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    };
    set(put, operation, CUBLASLT_MATMUL_DESC_TRANSA, form(gemm_.a));
    set(put, operation, CUBLASLT_MATMUL_DESC_TRANSB, form(gemm_.b));
    set(put, operation, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue_);
    if (bias_ >= 0) set(put, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    if (aux_ < 0) return;
    set(put, operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, aux);
    set(put, operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, gemm_.d.leading);
  }

  void choose(int heuristic, std::uint64_t most_workspace, Index bias_alignment,
              Index aux_alignment) {
    cublasLtMatmulPreferenceOpaque_t preference;
    check(cublasLtMatmulPreferenceInit(&preference), "cublasLtMatmulPreferenceInit");
    const auto put = cublasLtMatmulPreferenceSetAttribute;
    const auto align = [&](cublasLtMatmulPreferenceAttributes_t which, Index bytes) {
      set(put, preference, which, static_cast<std::uint32_t>(bytes));
    };
    align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, gemm_.a.alignment);
    align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, gemm_.b.alignment);
    align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
          std::min({gemm_.d.alignment, bias_alignment, aux_alignment}));
    align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
          std::min({gemm_.d.alignment, bias_alignment, aux_alignment}));
    set(put, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, most_workspace);
    // The other split-K reduction schemes round partial sums to the output dtype.
    set(put, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
        std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});

    // NVIDIA_TF32_OVERRIDE in the environment could otherwise enable TF32.
    if (dtype_ == KBAY_F32 && !tf32_)
      set(put, preference, CUBLASLT_MATMUL_PREF_IMPL_MASK,
          std::uint64_t{~CUBLASLT_NUMERICAL_IMPL_FLAGS_INPUT_TF32});

    // The heuristics read these pointers only for their alignment.
    cublasLtMatmulDescOpaque_t operation;
    describe(operation, std::bit_cast<const void*>(bias_alignment),
             std::bit_cast<const void*>(aux_alignment));
    std::vector<cublasLtMatmulHeuristicResult_t> ranking(2 * kHeuristics);
    int count = 0;
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(handle_, &operation, &a_, &b_, &d_, &d_, &preference,
                                       2 * kHeuristics, ranking.data(), &count);
    // INVALID_VALUE means "no algorithm" too: it is returned for a bias when M or N is 1.
    if (status != CUBLAS_STATUS_INVALID_VALUE) check(status, "cublasLtMatmulAlgoGetHeuristic");
    ranking.resize(status == CUBLAS_STATUS_SUCCESS ? count : 0);
    const Index depth = gemm_.a.transposed ? gemm_.a.rows : gemm_.a.columns;
    std::erase_if(ranking, [&](const cublasLtMatmulHeuristicResult_t& result) {
      return result.state != CUBLAS_STATUS_SUCCESS || is_faulty(result.algo, depth);
    });
    if (heuristic >= std::ssize(ranking))
      throw sdk::Failure(KBAY_UNSUPPORTED,
                         fmt::format("its heuristics give {} algorithm(s)", ranking.size()));
    choice_ = ranking[heuristic];
  }

  cublasLtHandle_t handle_;
  Gemm gemm_;
  kbay_dtype dtype_;
  bool tf32_;
  std::uint32_t epilogue_;
  int bias_;
  int aux_;
  // mutable because cuBLASLt takes non-const pointers, though it only reads these.
  mutable cublasLtMatrixLayoutOpaque_t a_{};
  mutable cublasLtMatrixLayoutOpaque_t b_{};
  mutable cublasLtMatrixLayoutOpaque_t d_{};
  cublasLtMatmulHeuristicResult_t choice_{};
};

}  // namespace

std::unique_ptr<sdk::Kernel> make_kernel(const Product& product, const Gemm& gemm, bool tf32,
                                         int heuristic, const kbay_target& target) {
  if (heuristic < 0 || heuristic >= kHeuristics)
    throw sdk::Failure(KBAY_INVALID_ARGUMENT, "the knob heuristic is out of range");
  return std::make_unique<Matmul>(product, gemm, tf32, heuristic, target);
}

}  // namespace kbay::cuda::cublaslt
