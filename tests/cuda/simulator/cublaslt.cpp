// Simulates cuBLASLt: checks its API rules, and computes in column-major order. The descriptors
// come from the real library, which does not validate them.
#include <cublasLt.h>

#include <climits>
#include <cmath>
#include <cstring>

#include "counts.hpp"
#include "machine.hpp"

using namespace simulator;

namespace {

constexpr std::size_t kWorkspace = 4096;  // bytes that every second algorithm needs

void require(bool holds, const char* rule) {
  if (!holds) throw std::invalid_argument(rule);
}

template <class Value, class Getter, class Descriptor, class Attribute>
Value get(Getter getter, Descriptor descriptor, Attribute attribute) {
  Value value{};
  require(getter(descriptor, attribute, static_cast<void*>(&value), sizeof value, nullptr) ==
              CUBLAS_STATUS_SUCCESS,
          "an attribute can be read");
  return value;
}

std::uint64_t alignment_of(const void* pointer) {
  const auto bits = reinterpret_cast<std::uint64_t>(pointer) | 256;
  return bits & -bits;
}

struct Matrix {
  cudaDataType type;
  std::int64_t rows, columns, leading, batch, batch_stride;  // rows and columns are op(matrix)'s
  bool transposed;

  Matrix(cublasLtMatrixLayout_t layout, std::int32_t operation)
      : transposed(operation == CUBLAS_OP_T) {
    const auto read = cublasLtMatrixLayoutGetAttribute;
    type = get<cudaDataType>(read, layout, CUBLASLT_MATRIX_LAYOUT_TYPE);
    rows = get<std::int64_t>(read, layout, CUBLASLT_MATRIX_LAYOUT_ROWS);
    columns = get<std::int64_t>(read, layout, CUBLASLT_MATRIX_LAYOUT_COLS);
    leading = get<std::int64_t>(read, layout, CUBLASLT_MATRIX_LAYOUT_LD);
    batch = get<std::int32_t>(read, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT);
    batch_stride = get<std::int64_t>(read, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
    require(get<std::int32_t>(read, layout, CUBLASLT_MATRIX_LAYOUT_ORDER) == CUBLASLT_ORDER_COL,
            "matrices are in column order");
    require(rows > 0 && columns > 0 && batch > 0, "no size is zero");
    require(leading >= rows, "the leading dimension is at least the rows");
    require(std::max(leading * size_of(type), columns) <= INT_MAX, "sizes fit 32 bits");
    require(batch <= 65535, "the batch fits a grid");
    require(batch_stride >= 0, "the batch stride is not negative");
    require(transposed || operation == CUBLAS_OP_N, "an operand is plain or transposed");
    if (transposed) std::swap(rows, columns);
  }

  [[nodiscard]] std::int64_t at(std::int64_t index, std::int64_t row, std::int64_t column) const {
    return index * batch_stride + (transposed ? column + row * leading : row + column * leading);
  }
};

struct Problem {
  cublasLtMatmulDesc_t operation;
  Matrix a, b, c, d;
  cublasComputeType_t compute = attribute<cublasComputeType_t>(CUBLASLT_MATMUL_DESC_COMPUTE_TYPE);
  cudaDataType scale = attribute<cudaDataType>(CUBLASLT_MATMUL_DESC_SCALE_TYPE);
  std::uint32_t epilogue = attribute<std::uint32_t>(CUBLASLT_MATMUL_DESC_EPILOGUE);
  void* bias = attribute<void*>(CUBLASLT_MATMUL_DESC_BIAS_POINTER);
  void* aux = attribute<void*>(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER);
  std::int64_t aux_leading = attribute<std::int64_t>(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD);
  bool sums_bias = epilogue == CUBLASLT_EPILOGUE_DGELU_BGRAD;
  bool is_backward = sums_bias || epilogue == CUBLASLT_EPILOGUE_DGELU;

  Problem(cublasLtMatmulDesc_t described, cublasLtMatrixLayout_t left, cublasLtMatrixLayout_t right,
          cublasLtMatrixLayout_t addend, cublasLtMatrixLayout_t result)
      : operation(described),
        a(left, attribute<std::int32_t>(CUBLASLT_MATMUL_DESC_TRANSA)),
        b(right, attribute<std::int32_t>(CUBLASLT_MATMUL_DESC_TRANSB)),
        c(addend, CUBLAS_OP_N),
        d(result, CUBLAS_OP_N) {
    require(a.rows == d.rows && b.columns == d.columns && a.columns == b.rows, "the shapes agree");
    require(c.rows == d.rows && c.columns == d.columns, "C is shaped like D");
    require(a.batch == d.batch && b.batch == d.batch && c.batch == d.batch,
            "all batch counts match");
    require(d.batch == 1 || d.batch_stride > d.at(0, d.rows - 1, d.columns - 1),
            "D's matrices do not overlap");
    a.type == CUDA_R_8I ? check_integers() : check_floats();
    const std::uint32_t rest = epilogue & ~std::uint32_t{CUBLASLT_EPILOGUE_BIAS};
    require(epilogue == CUBLASLT_EPILOGUE_DEFAULT || epilogue == CUBLASLT_EPILOGUE_BIAS ||
                rest == CUBLASLT_EPILOGUE_RELU || rest == CUBLASLT_EPILOGUE_GELU ||
                rest == CUBLASLT_EPILOGUE_GELU_AUX || is_backward,
            "the epilogue is known");
    require((is_backward || rest == CUBLASLT_EPILOGUE_GELU_AUX) == (aux != nullptr),
            "an aux epilogue has an aux pointer");
    require(aux == nullptr || (aux_leading % 8 == 0 && aux_leading >= d.rows && d.batch == 1),
            "the aux matrix is one, and its leading dimension a multiple of 8 that holds the rows");
    require((rest != epilogue || sums_bias) == (bias != nullptr),
            "a bias epilogue has a bias pointer");
    require(alignment_of(bias) >= 16, "the bias is aligned to 16 bytes");
  }

  void check_floats() const {
    require(a.type == b.type && c.type == d.type && a.type == d.type, "the matrices have one type");
    const bool wide = a.type == CUDA_R_64F;
    require(compute == (wide ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F) ||
                (compute == CUBLAS_COMPUTE_32F_FAST_TF32 && a.type == CUDA_R_32F),
            "the compute type suits the matrices");
    require(scale == (wide ? CUDA_R_64F : CUDA_R_32F), "the scale type is the compute type");
  }

  void check_integers() const {
    require(b.type == a.type && c.type == CUDA_R_32I && d.type == c.type && scale == c.type &&
                compute == CUBLAS_COMPUTE_32I,
            "int8 is summed and scaled in i32");
    require(a.transposed && !b.transposed, "int8 has the form TN");
    require((a.leading | b.leading | d.leading | d.rows | a.columns) % 4 == 0,
            "int8's m, k and leading dimensions are multiples of 4");
    require(epilogue == CUBLASLT_EPILOGUE_DEFAULT, "int8 has no epilogue");
  }

  template <class Value>
  [[nodiscard]] Value attribute(cublasLtMatmulDescAttributes_t which) const {
    return get<Value>(cublasLtMatmulDescGetAttribute, operation, which);
  }

  static double gelu(double x) {
    return 0.5 * x * (1 + std::tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)));
  }

  [[nodiscard]] double finish(double x, std::int64_t row, std::int64_t column) const {
    const std::int64_t place = row + column * aux_leading;
    if (is_backward) {
      const double at = read_element(d.type, aux, place);
      return x * (gelu(at + 1e-5) - gelu(at - 1e-5)) / 2e-5;
    }
    if (bias != nullptr) x += read_element(d.type, bias, row);
    if (aux != nullptr) write_element(d.type, aux, place, x);
    if ((epilogue & CUBLASLT_EPILOGUE_RELU) != 0) return std::fmax(x, 0);
    return (epilogue & CUBLASLT_EPILOGUE_GELU) == 0 ? x : gelu(x);
  }

  void count(const void* left, const void* right, const void* result) const {
    constexpr std::int64_t kLarge = 1 << 30;
    bool is_aligned = true;
    for (const auto& [matrix, memory] : {std::pair(a, left), {b, right}, {d, result}}) {
      const std::int64_t size = size_of(matrix.type);
      counts().moved_bytes +=
          matrix.rows * matrix.columns * (matrix.batch_stride == 0 ? 1 : matrix.batch) * size;
      is_aligned = is_aligned && alignment_of(memory) >= 16 &&
                   (matrix.leading | matrix.batch_stride) * size % 16 == 0;
    }
    ++counts().launches;
    if (!is_aligned && d.batch * d.rows * d.columns * a.columns >= kLarge)
      ++counts().misaligned_products;
  }

  void multiply(double alpha, const void* left, const void* right, void* result) const {
    count(left, right, result);
    if (is_dry_run()) return;
    const std::int64_t depth = a.columns;
    const auto read = [&](const Matrix& matrix, const void* memory, std::int64_t offset) {
      const double value = read_element(matrix.type, memory, offset);
      return compute == CUBLAS_COMPUTE_32F_FAST_TF32 ? as_tf32(value) : value;
    };
    std::vector<double> rows(d.rows * depth);
    std::vector<double> column(depth);
    std::vector<double> totals(d.rows);
    for (std::int64_t index = 0; index < d.batch; ++index) {
      for (std::int64_t i = 0; i < d.rows * depth; ++i)
        rows[i] = read(a, left, a.at(index, i / depth, i % depth));
      for (std::int64_t n = 0; n < d.columns; ++n) {
        for (std::int64_t k = 0; k < depth; ++k) column[k] = read(b, right, b.at(index, k, n));
        for (std::int64_t m = 0; m < d.rows; ++m) {
          double sum = 0;
          for (std::int64_t k = 0; k < depth; ++k) sum += rows[m * depth + k] * column[k];
          const double value = finish(alpha * sum, m, n);
          write_element(d.type, result, d.at(index, m, n), value);
          if (sums_bias) write_element(d.type, bias, m, totals[m] += value);
        }
      }
    }
  }
};

/// A simulated algorithm records the preferences under which it was chosen.
struct Algorithm {
  std::uint64_t alignment[5];  // of A, B, C, D, and the bias and the aux matrix
  std::uint64_t workspace;
  std::uint64_t gpu;
  std::uint64_t splits;  // split-K parts; the top-ranked algorithm has 2, and needs an even K
};

template <class Action>
cublasStatus_t checked(Action action) try {
  action();
  return CUBLAS_STATUS_SUCCESS;
} catch (const std::invalid_argument& rule) {
  // Abort, because on an error the planner would silently fall back to another engine.
  std::fprintf(stderr, "GPU simulator: a rule of cuBLASLt is broken: %s\n", rule.what());
  std::abort();
}

}  // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  *handle = reinterpret_cast<cublasLtHandle_t>(new int(current_gpu()));
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t ranking[],
                                              int* count) {
  return checked([&] {
    const Problem problem(operation, a, b, c, d);
    const auto read = cublasLtMatmulPreferenceGetAttribute;
    const auto alignment = [&](cublasLtMatmulPreferenceAttributes_t which) -> std::uint64_t {
      return get<std::uint32_t>(read, preference, which);
    };
    require(get<std::uint32_t>(read, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) ==
                CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE,
            "split-K adds up in the compute type");
    const auto room =
        get<std::uint64_t>(read, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
    const auto allowed = get<std::uint64_t>(read, preference, CUBLASLT_MATMUL_PREF_IMPL_MASK);
    require(problem.a.type != CUDA_R_32F || problem.compute != CUBLAS_COMPUTE_32F ||
                (allowed & CUBLASLT_NUMERICAL_IMPL_FLAGS_INPUT_TF32) == 0,
            "strict f32 rules out TF32");
    require(*reinterpret_cast<int*>(handle) == current_gpu(), "the handle is the current GPU's");
    *count = std::min(wanted, 3);
    for (int i = 0; i < *count; ++i) {
      const Algorithm algorithm{{alignment(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES),
                                 alignment(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES),
                                 alignment(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES),
                                 alignment(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES),
                                 std::min(alignment_of(problem.bias), alignment_of(problem.aux))},
                                room < kWorkspace ? 0 : (i + problem.d.rows) % 2 * kWorkspace,
                                static_cast<std::uint64_t>(current_gpu()),
                                i == 0 ? 2U : 1U};
      ranking[i] = {{}, algorithm.workspace, CUBLAS_STATUS_SUCCESS, 1, {}};
      std::memcpy(ranking[i].algo.data, &algorithm, sizeof algorithm);
    }
  });
}

cublasStatus_t cublasLtMatmulAlgoConfigGetAttribute(const cublasLtMatmulAlgo_t* chosen,
                                                    cublasLtMatmulAlgoConfigAttributes_t which,
                                                    void* value, size_t, size_t*) {
  Algorithm algorithm{};
  std::memcpy(&algorithm, chosen->data, sizeof algorithm);
  *static_cast<std::int32_t*>(value) =
      which == CUBLASLT_ALGO_CONFIG_ID ? 66 : static_cast<std::int32_t>(algorithm.splits);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t operation, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* chosen,
                              void* workspace, size_t workspace_bytes, cudaStream_t stream) {
  return checked([&] {
    const Problem problem(operation, a_layout, b_layout, c_layout, d_layout);
    Algorithm algorithm{};
    std::memcpy(&algorithm, chosen->data, sizeof algorithm);
    const void* const pointers[] = {a, b, c, d, problem.bias, problem.aux};
    for (int i = 0; i < 6; ++i)
      require(alignment_of(pointers[i]) >= algorithm.alignment[std::min(i, 4)],
              "pointers are as aligned as was stated");
    require(workspace_bytes >= algorithm.workspace && alignment_of(workspace) == 256,
            "the workspace is large enough, and aligned to 256 bytes");
    require(algorithm.gpu == static_cast<std::uint64_t>(current_gpu()),
            "the algorithm is this GPU's");
    require(problem.a.columns % algorithm.splits == 0, "algorithm 66 divides K evenly");
    require(read_element(problem.scale, beta, 0) == 0, "beta is 0, which is all that is simulated");
    const cudaError_t status = enqueue(stream, [=, factor = read_element(problem.scale, alpha, 0)] {
      if (algorithm.workspace > 0) std::memset(workspace, 0xff, algorithm.workspace);
      problem.multiply(factor, a, b, d);
    });
    require(status == sticky_error(), "the stream is the current GPU's");
  });
}
