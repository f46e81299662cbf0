// The ops that work along one axis: softmax, the norms, indexing, cumsum and argsort.
#include <cmath>
#include <numeric>

#include "arrays.hpp"

namespace kbay::reference {
namespace {

/// A dense tensor as [outer, size, inner], around one axis.
struct Around {
  Index outer = 1;
  Index size;
  Index inner = 1;

  Around(const kbay_tensor& tensor, Index axis) : size(tensor.shape[axis]) {
    for (int other = 0; other < tensor.rank; ++other) {
      if (other != axis) (other < axis ? outer : inner) *= tensor.shape[other];
    }
  }
  [[nodiscard]] Index lines() const { return outer * inner; }
  [[nodiscard]] Index at(Index line, Index place) const {
    return (line / inner * size + place) * inner + line % inner;
  }
};

void normalize(Row& row, bool centred, double eps) {
  const auto count = static_cast<Wide>(row.size());
  Wide total = 0;
  for (const Wide x : row) total += x;
  Wide squares = 0;
  for (Wide& x : row) {
    if (centred) x -= total / count;
    squares += x * x;
  }
  const Wide deviation = std::sqrt(squares / count + eps);
  for (Wide& x : row) x /= deviation;
}

template <class T>
void index_as(const Call& call) {
  const Index axis = call.attributes.at("axis")[0];
  const bool selects = call.op == "index_select";
  const bool adds = call.op == "index_add";
  const Around whole(call.inputs[0].tensor, axis);
  const Around part((selects ? call.outputs[0] : call.inputs[2]).tensor, axis);
  const Integers index = call.inputs[1].read<Index>();
  std::vector<T> x = call.inputs[0].read<T>();
  std::vector<T> slices =
      selects ? std::vector<T>(part.lines() * part.size) : call.inputs[2].read<T>();
  for (Index i = 0; i < part.size; ++i) {
    if (!call.is_in_range(index[i], whole.size)) continue;
    for (Index line = 0; line < part.lines(); ++line) {
      T& own = x[whole.at(line, index[i])];
      T& sliced = slices[part.at(line, i)];
      if (selects) {
        sliced = own;
      } else {
        own = adds ? own + sliced : sliced;
      }
    }
  }
  call.outputs[0].write(selects ? slices : x);
}

template <class T, class Total>
void cumsum_as(const Call& call) {
  const Around around(call.inputs[0].tensor, call.attributes.at("axis")[0]);
  std::vector<T> x = call.inputs[0].read<T>();
  for (Index line = 0; line < around.lines(); ++line) {
    Total total = 0;
    for (Index i = 0; i < around.size; ++i) {
      T& element = x[around.at(line, i)];
      element = static_cast<T>(total += element);
    }
  }
  call.outputs[0].write(x);
}

template <class T>
void argsort_as(const Call& call) {
  const Index axis = call.attributes.at("axis")[0];
  const bool descending = call.attributes.at("descending")[0] != 0;
  const Around from(call.inputs[0].tensor, axis);
  const Around to(call.outputs[0].tensor, axis);
  const std::vector<T> x = call.inputs[0].read<T>();
  Integers result(to.lines() * to.size);
  Integers order(from.size);
  for (Index line = 0; line < from.lines(); ++line) {
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, [&](Index i, Index j) {
      const T a = x[from.at(line, descending ? j : i)];
      const T b = x[from.at(line, descending ? i : j)];
      return a < b || (std::isnan(b) && !std::isnan(a));
    });
    for (Index i = 0; i < to.size; ++i) result[to.at(line, i)] = order[i];
  }
  call.outputs[0].write(result);
}

}  // namespace

void cumsum(const Call& call) {
  call.is_real() ? cumsum_as<double, Wide>(call) : cumsum_as<Index, std::uint64_t>(call);
}

void argsort(const Call& call) {
  call.is_real() ? argsort_as<double>(call) : argsort_as<Index>(call);
}

void take_log_softmax(Row& row) {
  Wide largest = -HUGE_VALL;
  for (const Wide x : row) largest = std::max(largest, x);
  Wide total = 0;
  for (Wide& x : row) total += std::exp(static_cast<double>(x -= largest));
  const Wide spread = std::log(total);
  for (Wide& x : row) x -= spread;
}

void indexing(const Call& call) {
  sdk::is_float(call.inputs[0].tensor.dtype) ? index_as<double>(call) : index_as<Index>(call);
}

void rows(const Call& call) {
  const bool is_norm = call.op.ends_with("norm");
  const kbay_tensor& input = call.inputs[0].tensor;
  const Around around(input, is_norm ? input.rank - 1 : call.attributes.at("axis")[0]);
  const Reals x = call.inputs[0].read<double>();
  const Reals scale = is_norm ? call.inputs[1].read<double>() : Reals();
  const Reals bias = call.inputs.size() > 2 ? call.inputs[2].read<double>() : Reals(around.size);
  const Integers ids = call.op == "cross_entropy" ? call.inputs[1].read<Index>() : Integers();
  Reals y(sdk::element_count(call.outputs[0].tensor));
  Row row(around.size);
  for (Index line = 0; line < around.lines(); ++line) {
    for (Index i = 0; i < around.size; ++i) row[i] = x[around.at(line, i)];
    is_norm ? normalize(row, call.op == "layer_norm", call.reals.at("eps")) : take_log_softmax(row);
    if (!ids.empty()) {
      if (ids[line] != call.attributes.at("ignore_index")[0] &&
          call.is_in_range(ids[line], around.size))
        y[line] = static_cast<double>(-row[ids[line]]);
      continue;
    }
    for (Index i = 0; i < around.size; ++i) {
      const Wide value = is_norm ? row[i] * scale[i] + bias[i] : row[i];
      y[around.at(line, i)] = static_cast<double>(call.op == "softmax" ? std::exp(value) : value);
    }
  }
  call.outputs[0].write(y);
}

}  // namespace kbay::reference
