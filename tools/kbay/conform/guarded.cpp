#include "conform/guarded.hpp"

#include <cstring>
#include <utility>

#include "base/layout.hpp"

namespace kbay::conform {
namespace {

constexpr std::int64_t kDeviceGuardBytes = 2048;

bool runs_on_host(const Backend& backend) { return backend.empty(DType::u8, {0}).on_host(); }

}  // namespace

/// Calls `copy(offset in the whole, offset among the elements, bytes)` for adjacent elements.
template <class Copy>
void Guarded::for_each_run(Copy copy) const {
  const std::int64_t element = size_of(spec_.dtype);
  std::int64_t run = element;
  std::size_t rank = spec_.shape.size();
  while (rank > 0 && spec_.strides[rank - 1] * element == run) run *= spec_.shape[--rank];
  std::int64_t done = 0;
  const auto walk = [&](const auto& self, std::size_t axis, std::int64_t offset) -> void {
    if (axis == rank) return void(copy(offset, std::exchange(done, done + run), run));
    for (std::int64_t i = 0; i < spec_.shape[axis]; ++i)
      self(self, axis + 1, offset + i * spec_.strides[axis] * element);
  };
  if (run > 0) walk(walk, 0, first_);
}

Guarded::Guarded(const Surroundings& around, const std::string& name, const TensorSpec& spec,
                 const Tensor& contents)
    : spec_(spec) {
  const std::int64_t element = size_of(spec.dtype);
  std::int64_t before_first = 0;
  std::int64_t bytes = element;
  for (std::size_t axis = 0; axis < spec.shape.size(); ++axis) {
    const std::int64_t reach = (spec.shape[axis] - 1) * spec.strides[axis] * element;
    before_first += std::max<std::int64_t>(-reach, 0);
    bytes += std::abs(reach);
  }
  if (std::ranges::count(spec.shape, 0) > 0) bytes = before_first = 0;

  if (runs_on_host(around.backend)) {
    const auto held =
        std::make_shared<GuardedPages>(name, bytes, before_first, spec.alignment, around.edge);
    first_ = held->buffer() - held->pages().data() + before_first;
    whole_ = Tensor::wrap(static_cast<void*>(held->pages().data()),
                          {spec.dtype, {std::ssize(held->pages()) / element}}, held);
  } else {
    // A tensor that is promised little alignment gets no more than that.
    first_ = detail::round_up(kDeviceGuardBytes + before_first, detail::kMaxAlignment) +
             (spec.alignment == element ? element : 0);
    const std::int64_t after = around.sanitized ? 0 : kDeviceGuardBytes;
    whole_ = Tensor::empty(spec.dtype, {(first_ - before_first + bytes + after) / element});
  }
  auto* const memory = static_cast<char*>(whole_.mutable_data());
  std::memset(memory, around.fill, whole_.size() * element);
  if (contents) {
    for_each_run([&](std::int64_t to, std::int64_t from, std::int64_t count) {
      std::memcpy(memory + to, static_cast<const char*>(contents.data()) + from, count);
    });
  }
  whole_ = around.backend.upload(whole_);
  before_ = all_bytes();
  tensor = whole_.view(spec.shape, spec.strides, bytes == 0 ? 0 : first_ / element);
  if (spec.constant) tensor = tensor.as_constant();
}

std::string Guarded::all_bytes() const {
  const Tensor host = whole_.on_host() ? whole_ : whole_.to_host();
  return {static_cast<const char*>(host.data()),
          static_cast<std::size_t>(host.size() * size_of(host.dtype()))};
}

std::string Guarded::gather(const std::string& all) const {
  std::string found(tensor.size() * size_of(spec_.dtype), '\0');
  for_each_run([&](std::int64_t from, std::int64_t to, std::int64_t count) {
    std::memcpy(&found[to], &all[from], count);
  });
  return found;
}

bool Guarded::guards_intact() const {
  std::string after = all_bytes();
  for_each_run([&](std::int64_t at, std::int64_t, std::int64_t count) {
    std::memcpy(&after[at], &before_[at], count);
  });
  return after == before_;
}

std::vector<Tensor> tensors_of(const std::vector<Guarded>& guarded) {
  std::vector<Tensor> tensors;
  for (const Guarded& one : guarded) tensors.push_back(one.tensor);
  return tensors;
}

}  // namespace kbay::conform
