#include "cudnn_tensors.hpp"

#include <algorithm>

#include "counts.hpp"

namespace simulator {
namespace {

Index offset_in(const Tensor& tensor, const Place& place) {
  Index offset = 0;
  for (std::size_t axis = 0; axis < place.size(); ++axis) {
    const Index index = tensor.sizes[axis] > 1 ? place[axis] : 0;
    // A virtual tensor's strides may overlap.
    offset =
        tensor.own ? offset * tensor.sizes[axis] + index : offset + index * tensor.strides[axis];
  }
  return offset;
}

cudaDataType real_type(cudnnDataType_t type) {
  if (type == CUDNN_DATA_FLOAT) return CUDA_R_32F;
  if (type != CUDNN_DATA_HALF && type != CUDNN_DATA_BFLOAT16)
    throw std::invalid_argument("a type that is not simulated");
  return type == CUDNN_DATA_HALF ? CUDA_R_16F : CUDA_R_16BF;
}

double element(cudnnDataType_t type, const void* memory, Index offset) {
  return type == CUDNN_DATA_INT32 ? static_cast<const std::int32_t*>(memory)[offset]
                                  : read_element(real_type(type), memory, offset);
}

}  // namespace

double Tensor::read(const Place& place) const {
  return own ? own->at(offset_in(*this, place)) : element(type, memory, offset_in(*this, place));
}

void Tensor::write(const Place& place, double value) const {
  if (!own) return write_element(real_type(type), memory, offset_in(*this, place), value);
  if (float rounded = 0; type != CUDNN_DATA_INT32 && type != CUDNN_DATA_BOOLEAN) {
    write_element(real_type(type), &rounded, 0, value);
    value = read_element(real_type(type), &rounded, 0);
  }
  own->at(offset_in(*this, place)) = value;
}

Tensors::Tensors(const Descriptor& pack) {
  const auto pointers = pack.list<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  for (const Index uid : pack.list<Index>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS))
    pointers_.emplace(uid, pointers[pointers_.size()]);
}

Tensor Tensors::operator()(const Descriptor& described) {
  const Index uid = described.list<Index>(CUDNN_ATTR_TENSOR_UNIQUE_ID)[0];
  if (known_.contains(uid)) return known_[uid];
  Tensor& tensor = known_[uid];
  tensor.type = described.list<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE)[0];
  std::ranges::copy_backward(described.list<Index>(CUDNN_ATTR_TENSOR_DIMENSIONS),
                             tensor.sizes.end());
  std::ranges::copy_backward(described.list<Index>(CUDNN_ATTR_TENSOR_STRIDES),
                             tensor.strides.end());
  const Index elements = tensor.sizes[0] * tensor.sizes[1] * tensor.sizes[2] * tensor.sizes[3];
  const bool by_value = described.is_set(CUDNN_ATTR_TENSOR_IS_BY_VALUE);
  if (by_value || described.is_set(CUDNN_ATTR_TENSOR_IS_VIRTUAL)) {
    tensor.own = std::make_shared<std::vector<double>>(is_dry_run() ? 1 : elements);
    if (by_value) tensor.own->front() = element(tensor.type, pointers_.at(uid), 0);
    return tensor;
  }
  tensor.memory = pointers_.at(uid);
  bytes_in_memory +=
      elements * (tensor.type == CUDNN_DATA_INT32 ? 4 : size_of(real_type(tensor.type)));
  if (reinterpret_cast<Index>(tensor.memory) %
          described.list<Index>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)[0] !=
      0)
    throw std::invalid_argument("a tensor is not as aligned as cuDNN was told");
  return tensor;
}

}  // namespace simulator
