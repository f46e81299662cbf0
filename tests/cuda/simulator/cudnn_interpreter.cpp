// Evaluates an operation graph as cuDNN's manual specifies it.
#include <cmath>

#include "counts.hpp"
#include "cudnn_tensors.hpp"

namespace simulator {
namespace {

double apply(cudnnPointwiseMode_t mode, double x, double y) {
  switch (mode) {
    case CUDNN_POINTWISE_ADD: return x + y;
    case CUDNN_POINTWISE_SUB: return x - y;
    case CUDNN_POINTWISE_MUL: return x * y;
    case CUDNN_POINTWISE_DIV: return x / y;
    case CUDNN_POINTWISE_MAX: return std::fmax(x, y);
    case CUDNN_POINTWISE_MIN: return std::fmin(x, y);
    case CUDNN_POINTWISE_NEG: return -x;
    case CUDNN_POINTWISE_ABS: return std::abs(x);
    case CUDNN_POINTWISE_SQRT: return std::sqrt(x);
    case CUDNN_POINTWISE_RSQRT: return 1 / std::sqrt(x);
    case CUDNN_POINTWISE_EXP: return std::exp(x);
    case CUDNN_POINTWISE_LOG: return std::log(x);
    case CUDNN_POINTWISE_ERF: return std::erf(x);
    case CUDNN_POINTWISE_IDENTITY: return x;
    case CUDNN_POINTWISE_RELU_FWD: return std::fmax(x, 0);
    case CUDNN_POINTWISE_SIGMOID_FWD: return 1 / (1 + std::exp(-x));
    case CUDNN_POINTWISE_SWISH_FWD: return x / (1 + std::exp(-x));
    case CUDNN_POINTWISE_GELU_FWD: return 0.5 * x * std::erfc(-x / std::sqrt(2));
    case CUDNN_POINTWISE_CMP_GT: return x > y ? 1 : 0;
    case CUDNN_POINTWISE_CMP_GE: return x >= y ? 1 : 0;
    case CUDNN_POINTWISE_CMP_LT: return x < y ? 1 : 0;
    case CUDNN_POINTWISE_LOGICAL_AND: return x != 0 && y != 0 ? 1 : 0;
    default: throw std::invalid_argument("a pointwise mode that is not accurate, or not simulated");
  }
}

class Interpreter {
 public:
  Interpreter(const Descriptor& op, Tensors& tensors, bool tensor_cores)
      : op_(op), tensors_(tensors), tensor_cores_(tensor_cores) {}

  Work work() {
    switch (op_.type) {
      case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR: return matmul();
      case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR: return reduction();
      case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR: return reshape();
      case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR: return pointwise();
      case CUDNN_BACKEND_OPERATION_NORM_FORWARD_DESCRIPTOR: return norm();
      case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
        return convolution(
            kY, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
            {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
             CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y});
      case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR:
        return convolution(kX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
                           {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
                            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
                            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY});
      case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR:
        return convolution(kW, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
                           {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
                            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
                            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY});
      default: throw std::invalid_argument("an operation that is not simulated");
    }
  }

 private:
  using Name = cudnnBackendAttributeName_t;
  enum Role { kX, kW, kY };

  Tensor tensor(Name name) { return tensors_(op_.link(name)); }
  Tensor tensor_or(Name name, const Tensor& otherwise) {
    return op_.links.contains(name) ? tensor(name) : otherwise;
  }

  static double factor(const Tensor& tensor, const Place& place, bool tensor_cores) {
    return tensor_cores && tensor.type == CUDNN_DATA_FLOAT ? as_tf32(tensor.read(place))
                                                           : tensor.read(place);
  }

  // Consecutive heads of a share one head of b, as in grouped-query attention.
  Work matmul() {
    const Tensor a = tensor(CUDNN_ATTR_OPERATION_MATMUL_ADESC);
    const Tensor b = tensor(CUDNN_ATTR_OPERATION_MATMUL_BDESC);
    const Tensor c = tensor(CUDNN_ATTR_OPERATION_MATMUL_CDESC);
    const Tensor depths = tensor_or(CUDNN_ATTR_OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC, {});
    return [=] {
      c.for_each([&](const Place& at) {
        const Index depth =
            depths.memory == nullptr ? a.sizes[3] : static_cast<Index>(depths.read(at));
        double sum = 0;
        for (Index k = 0; k < depth; ++k)
          sum += factor(a, {at[0], at[1], at[2], k}, true) *
                 factor(b, {at[0], at[1] * b.sizes[1] / c.sizes[1], k, at[3]}, true);
        c.write(at, sum);
      });
    };
  }

  Work reshape() {
    const Tensor x = tensor(CUDNN_ATTR_OPERATION_RESHAPE_XDESC);
    const Tensor y = tensor(CUDNN_ATTR_OPERATION_RESHAPE_YDESC);
    const auto turned = [](const Place& at) { return Place{at[0], at[1], at[3], at[2]}; };
    if (y.sizes != turned(x.sizes) || y.strides != turned(x.strides))
      throw std::invalid_argument("a reshape that is no transposition is not simulated");
    return [=] { y.for_each([&](const Place& at) { y.write(at, x.read(turned(at))); }); };
  }

  Work pointwise() {
    const Descriptor& how = op_.link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
    const auto mode = how.list<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE)[0];
    const Tensor x = tensor(CUDNN_ATTR_OPERATION_POINTWISE_XDESC);
    const Tensor second = tensor_or(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, x);
    const Tensor condition = tensor_or(CUDNN_ATTR_OPERATION_POINTWISE_TDESC, x);
    const Tensor y = tensor(CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
    const Index axis =
        mode == CUDNN_POINTWISE_GEN_INDEX ? how.list<Index>(CUDNN_ATTR_POINTWISE_AXIS)[0] : 0;
    if (x.sizes != y.sizes) throw std::invalid_argument("only the second operand may be broadcast");
    return [=] {
      y.for_each([&](const Place& at) {
        if (mode == CUDNN_POINTWISE_GEN_INDEX) return y.write(at, static_cast<double>(at[axis]));
        if (mode == CUDNN_POINTWISE_BINARY_SELECT)
          return y.write(at, (condition.read(at) != 0 ? x : second).read(at));
        y.write(at, apply(mode, x.read(at), second.read(at)));
      });
    };
  }

  // Like a real engine that uses atomics, a sum accumulates into the existing output.
  Work reduction() {
    const auto kind = op_.link(CUDNN_ATTR_OPERATION_REDUCTION_DESC)
                          .list<cudnnReduceTensorOp_t>(CUDNN_ATTR_REDUCTION_OPERATOR)[0];
    if (kind != CUDNN_REDUCE_TENSOR_ADD && kind != CUDNN_REDUCE_TENSOR_MAX)
      throw std::invalid_argument("a reduction that is not simulated");
    const bool adds = kind == CUDNN_REDUCE_TENSOR_ADD;
    const Tensor x = tensor(CUDNN_ATTR_OPERATION_REDUCTION_XDESC);
    const Tensor y = tensor(CUDNN_ATTR_OPERATION_REDUCTION_YDESC);
    if (adds && x.sizes[1] != y.sizes[1]) return sum_of_heads(x, y);
    return [=] {
      if (y.own) y.for_each([&](const Place& at) { y.write(at, adds ? 0 : -HUGE_VAL); });
      x.for_each([&](const Place& at) {
        y.write(at, adds ? y.read(at) + x.read(at) : std::fmax(y.read(at), x.read(at)));
      });
    };
  }

  // The gradient of a shared head is the sum over its group, and overwrites its output.
  static Work sum_of_heads(const Tensor& x, const Tensor& y) {
    return [=, group = x.sizes[1] / y.sizes[1]] {
      y.for_each([&](const Place& at) {
        double sum = 0;
        for (Index i = 0; i < group; ++i) sum += x.read({at[0], at[1] * group + i, at[2], at[3]});
        y.write(at, sum);
      });
    };
  }

  // Layer norm or RMS norm of [rows, length, 1, 1].
  Work norm() {
    const bool centres =
        op_.list<cudnnBackendNormMode_t>(CUDNN_ATTR_OPERATION_NORM_FWD_MODE)[0] == CUDNN_LAYER_NORM;
    const Tensor x = tensor(CUDNN_ATTR_OPERATION_NORM_FWD_XDESC);
    const Tensor y = tensor(CUDNN_ATTR_OPERATION_NORM_FWD_YDESC);
    const Tensor scale = tensor(CUDNN_ATTR_OPERATION_NORM_FWD_SCALE_DESC);
    const Tensor bias = tensor_or(CUDNN_ATTR_OPERATION_NORM_FWD_BIAS_DESC, {});
    const Tensor eps = tensor(CUDNN_ATTR_OPERATION_NORM_FWD_EPSILON_DESC);
    return [=, length = x.sizes[1]] {
      for (Index row = 0; row < x.sizes[0]; ++row) {
        double mean = 0;
        double variance = 0;
        for (Index i = 0; centres && i < length; ++i)
          mean += x.read({row, i}) / static_cast<double>(length);
        for (Index i = 0; i < length; ++i)
          variance += std::pow(x.read({row, i}) - mean, 2) / static_cast<double>(length);
        for (Index i = 0; i < length; ++i)
          y.write({row, i}, (x.read({row, i}) - mean) / std::sqrt(variance + eps.read({})) *
                                    scale.read({0, i}) +
                                (bias.memory == nullptr ? 0 : bias.read({0, i})));
      }
    };
  }

  // One loop serves all three passes: each term links an element of x, w and y, and `result`
  // selects the one that accumulates.
  Work convolution(Role result, Name description, std::array<Name, 3> names) {
    const Descriptor& how = op_.link(description);
    if (how.list<cudnnConvolutionMode_t>(CUDNN_ATTR_CONVOLUTION_CONV_MODE)[0] !=
        CUDNN_CROSS_CORRELATION)
      throw std::invalid_argument("a convolution that turns its weights round");
    const std::array all{tensor(names[kX]), tensor(names[kW]), tensor(names[kY])};
    return [=, tensor_cores = tensor_cores_,
            stride = how.list<Index>(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
            padding = how.list<Index>(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS),
            dilation = how.list<Index>(CUDNN_ATTR_CONVOLUTION_DILATIONS)] {
      const Place& image = all[kX].sizes;
      const Place& filters = all[kW].sizes;
      const Place& shape = all[result].sizes;
      const auto number = [&](const Place& at) {
        return ((at[0] * shape[1] + at[1]) * shape[2] + at[2]) * shape[3] + at[3];
      };
      std::vector<double> sums(shape[0] * shape[1] * shape[2] * shape[3]);
      Tensor filter;
      filter.sizes = {1, filters[1], filters[2], filters[3]};
      all[kY].for_each([&](const Place& y) {
        const Index group = y[1] / (filters[0] / (image[1] / filters[1]));
        filter.for_each([&](const Place& tap) {
          const Place x{y[0], group * filters[1] + tap[1],
                        y[2] * stride[0] - padding[0] + tap[2] * dilation[0],
                        y[3] * stride[1] - padding[1] + tap[3] * dilation[1]};
          if (x[2] < 0 || x[2] >= image[2] || x[3] < 0 || x[3] >= image[3]) return;
          const std::array<Place, 3> at{x, {y[1], tap[1], tap[2], tap[3]}, y};
          const int first = (result + 1) % 3;
          const int second = (result + 2) % 3;
          sums[number(at[result])] += factor(all[first], at[first], tensor_cores) *
                                      factor(all[second], at[second], tensor_cores);
        });
      });
      all[result].for_each([&](const Place& at) { all[result].write(at, sums[number(at)]); });
    };
  }

  const Descriptor& op_;
  Tensors& tensors_;
  bool tensor_cores_;
};

}  // namespace

Work interpret(const Descriptor& engine, const Descriptor& pack) {
  Tensors tensors(pack);
  std::vector<Work> steps;
  for (const auto& op :
       engine.link(CUDNN_ATTR_ENGINE_OPERATION_GRAPH).links.at(CUDNN_ATTR_OPERATIONGRAPH_OPS))
    steps.push_back(Interpreter(*op, tensors, engine.uses_tensor_cores).work());
  return [steps, bytes = tensors.bytes_in_memory] {
    ++counts().launches;
    counts().moved_bytes += bytes;
    if (is_dry_run()) return;
    for (const Work& step : steps) step();
  };
}

}  // namespace simulator
