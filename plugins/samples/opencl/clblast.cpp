// opencl/clblast: matmul on f32 and f64.
#include <clblast.h>

#include <optional>

#include "device.hpp"
#include "engines.hpp"

namespace kbay::opencl {
namespace {

using codegen::Index;

// K is split into slices of this size. CLBlast accumulates sequentially, so a longer sum would
// exceed the check's error bound.
constexpr Index kSlice = 256;

/// The last two axes of a tensor.
struct Matrix {
  int id;
  kbay_tensor tensor;
  Index down;  ///< the row stride; `across` is the column stride
  Index across;
  bool is_row_major;
  std::size_t leading;

  static std::optional<Matrix> of(const sdk::Graph& graph, int id) {
    const kbay_tensor& tensor = graph.tensor(id);
    const sdk::Sizes sizes = sdk::shape(tensor).last(2);
    const sdk::Sizes steps = sdk::strides(tensor).last(2);
    for (const int inner : {1, 0}) {
      const Index leading = sizes[1 - inner] == 1 ? sizes[inner] : steps[1 - inner];
      if ((sizes[inner] == 1 || steps[inner] == 1) && leading >= sizes[inner])
        return Matrix{id,       tensor,     steps[0],
                      steps[1], inner == 1, static_cast<std::size_t>(leading)};
    }
    return std::nullopt;
  }

  /// The offset of one matrix of the batch, in elements from the start of its buffer object.
  [[nodiscard]] std::size_t offset(const kbay_run& run, Index matrix) const {
    Index found = run.buffers[id].offset / sdk::size_of(tensor.dtype);
    for (int axis = tensor.rank - 3; axis >= 0; matrix /= tensor.shape[axis--])
      found += matrix % tensor.shape[axis] * tensor.strides[axis];
    return found;
  }
};

Index batch_of(const kbay_tensor& result) {
  return sdk::element_count(result) /
         (result.shape[result.rank - 1] * result.shape[result.rank - 2]);
}

void propose(const sdk::Proposal& proposal) {
  const sdk::Graph& graph = proposal.graph;
  if (!graph.matches(0, {"matmul"}) || !sdk::is_float(graph.output(0).dtype) ||
      sdk::is_half(graph.output(0).dtype))
    return proposal.decline("it runs matmul on f32 and f64");
  const kbay_node& node = graph.node(0);
  const Index calls =
      batch_of(graph.output(0)) * codegen::divide_up(sdk::shape(graph.input(0)).back(), kSlice);
  constexpr Index kMostCalls = 1024;
  if (calls == 0 || calls > kMostCalls)
    return proposal.decline("it makes one call for each matrix, and takes 1 to 1024");
  for (const int id : {node.inputs[0], node.inputs[1], node.outputs[0]}) {
    if (!Matrix::of(graph, id)) return proposal.decline("it needs adjacent rows or columns");
  }
  constexpr double kLaunchesPerCall = 4;
  const kbay_device_info& device = *proposal.target.device;
  proposal.offer(
      {.seconds = sdk::estimate_seconds(graph, {0}, sdk::matmul_flops(graph, 0), device) +
                  static_cast<double>(calls) * kLaunchesPerCall * device.launch_seconds});
}

template <class T>
class Gemm : public sdk::Kernel {
 public:
  explicit Gemm(const kbay_step& step)
      : Gemm(sdk::Graph(*step.graph), sdk::device_as<Device>(step.device)) {}

  [[nodiscard]] std::int64_t workspace_bytes() const override {
    return static_cast<Index>(scratch_bytes_);
  }

  void run(const kbay_run& run) const override {
    // CLBlast takes no offset for its scratch buffer, so pass a sub-buffer.
    const cl_buffer_region region{static_cast<std::size_t>(run.workspace.offset), scratch_bytes_};
    cl_int status = CL_SUCCESS;
    const Owned<cl_mem, clReleaseMemObject> scratch(
        scratch_bytes_ == 0 ? nullptr
                            : clCreateSubBuffer(memory_of(run.workspace), CL_MEM_READ_WRITE,
                                                CL_BUFFER_CREATE_TYPE_REGION, &region, &status));
    check(status, "clCreateSubBuffer");
    cl_command_queue queue = queue_of(run.stream);
    for (Index matrix = 0; matrix < batch_of(c_.tensor); ++matrix) {
      for (Index k = 0; k < depth_; k += kSlice) {
        const clblast::StatusCode result = clblast::Gemm<T>(
            layout(), transpose(a_), transpose(b_), rows_, cols_, std::min(kSlice, depth_ - k), 1,
            memory_of(run.buffers[a_.id]), a_.offset(run, matrix) + k * a_.across, a_.leading,
            memory_of(run.buffers[b_.id]), b_.offset(run, matrix) + k * b_.down, b_.leading,
            k == 0 ? 0 : 1, memory_of(run.buffers[c_.id]), c_.offset(run, matrix), c_.leading,
            &queue, nullptr, scratch.get());
        check(static_cast<cl_int>(result), "clblast::Gemm");
      }
    }
  }

 private:
  Gemm(const sdk::Graph& graph, Device& device)
      : a_(*Matrix::of(graph, graph.node(0).inputs[0])),
        b_(*Matrix::of(graph, graph.node(0).inputs[1])),
        c_(*Matrix::of(graph, graph.node(0).outputs[0])),
        rows_(c_.tensor.shape[c_.tensor.rank - 2]),
        cols_(sdk::shape(c_.tensor).back()),
        depth_(sdk::shape(a_.tensor).back()) {
    const Owned<cl_command_queue, clReleaseCommandQueue> owned(queue_of(device.create_stream()));
    cl_command_queue queue = owned.get();
    // Nonzero for the worst case: at offset 0, CLBlast might not need to copy a matrix.
    constexpr std::size_t kAnyOffset = 1;
    check(static_cast<cl_int>(clblast::GemmTempBufferSize<T>(
              layout(), transpose(a_), transpose(b_), rows_, cols_, std::min(kSlice, depth_),
              kAnyOffset, a_.leading, kAnyOffset, b_.leading, kAnyOffset, c_.leading, &queue,
              scratch_bytes_)),
          "clblast::GemmTempBufferSize");
  }

  [[nodiscard]] clblast::Layout layout() const {
    return c_.is_row_major ? clblast::Layout::kRowMajor : clblast::Layout::kColMajor;
  }
  [[nodiscard]] clblast::Transpose transpose(const Matrix& operand) const {
    return operand.is_row_major == c_.is_row_major ? clblast::Transpose::kNo
                                                   : clblast::Transpose::kYes;
  }

  Matrix a_;
  Matrix b_;
  Matrix c_;
  Index rows_;
  Index cols_;
  Index depth_;
  std::size_t scratch_bytes_ = 0;
};

}  // namespace

const sdk::Engine kClblast{"clblast", propose, [](const kbay_step& step) {
                             return step.graph->tensors[0]->dtype == KBAY_F32
                                        ? sdk::build<Gemm<float>>(step)
                                        : sdk::build<Gemm<double>>(step);
                           }};

}  // namespace kbay::opencl
