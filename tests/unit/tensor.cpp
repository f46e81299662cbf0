#include <dlpack/dlpack.h>

#include <kbay/eigen.hpp>

#include "support/support.hpp"

namespace test {
namespace {

TEST_CASE("Tensor::wrap makes no copy, and checks bounds and alignment") {
  Floats memory{0, 1, 2, 3, 4, 5};
  const Tensor columns = Tensor::wrap(std::span(memory), {3, 2}, {1, 3});
  CHECK(columns.data() == memory.data());
  CHECK(values(columns) == Floats{0, 3, 1, 4, 2, 5});
  CHECK(values(columns.view({3}, {-2}, 5)) == Floats{5, 3, 1});
  CHECK_FAILS(Tensor::wrap(std::span(memory), {7}), "does not fit in memory of 6 elements");
  CHECK_FAILS(columns.view({2}, {-1}), "does not fit");
  CHECK_FAILS(Tensor::wrap(std::span<const float>(memory), {6}).mutable_data(), "read-only");
  CHECK_FAILS(Tensor::wrap(static_cast<void*>(reinterpret_cast<char*>(memory.data()) + 1),
                           {DType::f32, {1}}),
              "not aligned");
  CHECK_FAILS(floats({1, 2}, {3}), "but 2 values were given");
  CHECK_FAILS(Tensor().shape(), "empty");
  CHECK_FAILS(Tensor::empty(DType::f32, {std::int64_t{1} << 48}), "cannot allocate 1 PiB");
}

TEST_CASE("Float16 and BFloat16 round as Eigen's types do") {
  for (std::uint64_t bits = 0; bits < (std::uint64_t{1} << 32); bits += 0x1000) {
    for (const std::uint32_t near : {0U, 1U, 0xfffU}) {
      const auto value = std::bit_cast<float>(static_cast<std::uint32_t>(bits) + near);
      const bool right = std::isnan(value) ? std::isnan(static_cast<float>(Float16(value))) &&
                                                 std::isnan(static_cast<float>(BFloat16(value)))
                                           : static_cast<float>(Float16(value)) ==
                                                     static_cast<float>(Eigen::half(value)) &&
                                                 static_cast<float>(BFloat16(value)) ==
                                                     static_cast<float>(Eigen::bfloat16(value));
      if (!right) FAIL(value);
    }
  }
}

TEST_CASE("Eigen matrices go in and out without a copy") {
  const Eigen::MatrixXf a = Eigen::MatrixXf::Random(9, 7);
  Eigen::Matrix<float, -1, -1, Eigen::RowMajor> b = Eigen::MatrixXf::Random(7, 20);
  CHECK(from_eigen(a).data() == a.data());
  const Tensor product = cpu().compile(matmul)(from_eigen(a), from_eigen(b.middleCols(3, 11)));
  CHECK(to_eigen<const float>(product).data() == product.data());
  CHECK(to_eigen<float>(product).isApprox(a * b.middleCols(3, 11), 1e-5F));
  CHECK_FAILS(to_eigen<double>(product), "needs a host tensor of f64");
  CHECK_FAILS(to_eigen<float>(from_eigen(a)), "read-only");
}

TEST_CASE("DLPack goes both ways without a copy, and keeps the memory alive") {
  Floats memory{0, 1, 2, 3, 4, 5};
  auto owner = std::make_shared<int>();
  const std::weak_ptr<int> alive = owner;
  DLManagedTensorVersioned* managed =
      to_dlpack(Tensor::wrap(memory.data(), {DType::f32, {3, 2}, {1, 3}}, std::move(owner)));
  CHECK(managed->dl_tensor.data == memory.data());
  CHECK(managed->dl_tensor.strides[1] == 3);
  CHECK((managed->dl_tensor.dtype.code == kDLFloat && managed->dl_tensor.dtype.bits == 32));
  Tensor back = from_dlpack(managed);
  CHECK(values(back) == Floats{0, 3, 1, 4, 2, 5});
  CHECK(!alive.expired());
  back = {};
  CHECK(alive.expired());

  for (const DType dtype :
       {DType::f64, DType::f16, DType::bf16, DType::i64, DType::i32, DType::u8, DType::boolean}) {
    CHECK((from_dlpack(to_dlpack(Tensor::empty(dtype, {2}))).dtype() == dtype));
  }
  managed = to_dlpack(Tensor::empty(DType::f32, {3, 0}));
  CHECK(managed->dl_tensor.data == nullptr);
  CHECK(from_dlpack(managed).shape() == Shape{3, 0});
  CHECK_FAILS(from_dlpack(to_dlpack(floats({1}).as_constant())).mutable_data(), "read-only");
  const Tensor on_device = sim().upload(floats({1, 2, 3})).view({2}, {1}, 1);
  CHECK(values(from_dlpack(to_dlpack(on_device), sim())) == Floats{2, 3});
  CHECK_FAILS(from_dlpack(to_dlpack(on_device)), "pass its backend");
}

TEST_CASE("a DLPack tensor that is refused is still released, once") {
  static int deleted = 0;
  double pair[2] = {};
  DLManagedTensorVersioned managed{
      {1, 0},
      nullptr,
      [](DLManagedTensorVersioned*) { ++deleted; },
      0,
      {pair, {kDLCPU, 0}, 0, {kDLComplex, 128, 1}, nullptr, nullptr, 0}};
  CHECK_FAILS(from_dlpack(&managed), "no element type");
  CHECK(deleted == 1);
}

}  // namespace
}  // namespace test
