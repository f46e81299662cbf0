// Convolution and pooling in one to three dimensions with any padding, from the 2D ops.
#include <kbay/nn.hpp>

#include "base/dtype.hpp"
#include "base/layout.hpp"
#include "graph/gradient.hpp"

namespace kbay {

using namespace detail;

namespace {

/// How a window slides along one spatial axis.
struct Slide {
  std::int64_t kernel = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t before = 0;
  std::int64_t after = 0;

  [[nodiscard]] std::int64_t span() const { return dilation * (kernel - 1) + 1; }
};
using Slides = std::vector<Slide>;

std::size_t spatial_rank(std::string_view op, const Value& x) {
  const std::size_t rank = x.shape().size();
  if (rank < 3 || rank > 5) refuse(op, ": needs a 3D to 5D operand, and got ", x.shape());
  return rank - 2;
}

/// `given` with one number for each of `count` places, repeated if it has 1 or `rank` of them.
Shape for_each_axis(std::string_view op, std::string_view name, const Shape& given,
                    std::size_t rank, std::int64_t least, std::size_t count) {
  const auto fits = [&](std::int64_t size) { return size >= least && size <= 1 << 30; };
  if ((given.size() != 1 && given.size() != rank && given.size() != count) ||
      !std::ranges::all_of(given, fits))
    refuse(op, ": ", name, "=", given, " does not suit ", rank, " spatial axes, or is not from ",
           least, " to 2^30");
  Shape all(count);
  for (std::size_t i = 0; i < count; ++i) all[i] = given[i % given.size()];
  return all;
}

Slides slides_of(std::string_view op, std::size_t rank, const Shape& kernel,
                 const ConvOptions& options) {
  const Shape kernels = for_each_axis(op, "kernel_size", kernel, rank, 1, rank);
  const Shape strides = for_each_axis(op, "stride", options.stride, rank, 1, rank);
  const Shape dilations = for_each_axis(op, "dilation", options.dilation, rank, 1, rank);
  const Shape padding = for_each_axis(op, "padding", options.padding, rank, 0, 2 * rank);
  Slides slides;
  for (std::size_t i = 0; i < rank; ++i)
    slides.push_back({kernels[i], strides[i], dilations[i], padding[i], padding[rank + i]});
  return slides;
}

Slides filter_slides(std::string_view op, const Value& x, const Value& w,
                     const ConvOptions& options) {
  const Shape weights = w.shape();
  if (weights.size() != spatial_rank(op, x) + 2)
    refuse(op, ": shape mismatch: the image is ", x.shape(), " and the weights are ", weights);
  return slides_of(op, weights.size() - 2, {weights.begin() + 2, weights.end()}, options);
}

/// Pads one axis with `fill`, or crops it where a count is negative.
Value resized(Value x, std::size_t axis, std::int64_t before, std::int64_t after,
              const Value& fill = 0) {
  Shape first(x.shape().size(), 0);
  Shape last = first;
  first[axis] = std::max<std::int64_t>(before, 0);
  last[axis] = std::max<std::int64_t>(after, 0);
  if (before > 0 || after > 0) x = pad(x, first, last, "constant", fill);
  if (before >= 0 && after >= 0) return x;
  return slice(x, static_cast<std::int64_t>(axis), first[axis] - before,
               std::max<std::int64_t>(x.shape()[axis] + after - last[axis], 0));
}

/// The windows along `axis`, with their taps on a new last axis.
Value windows_along(const Value& x, std::size_t axis, const Slide& slide, const Value& fill = 0) {
  const Value windows = unfold(resized(x, axis, slide.before, slide.after, fill),
                               static_cast<std::int64_t>(axis), slide.span(), slide.stride);
  return slice(windows, -1, 0, slide.span(), slide.dilation);
}

/// The options of a 2D op, with as much padding as both ends have.
ConvOptions symmetric_options(const Slide& rows, const Slide& columns, std::int64_t groups) {
  const auto common = [](const Slide& slide) {
    return std::max<std::int64_t>(std::min(slide.before, slide.after), 0);
  };
  return {{rows.stride, columns.stride},
          {common(rows), common(columns)},
          {rows.dilation, columns.dilation},
          groups};
}

Value convolved(Value x, const Value& w, const Slides& slides, std::int64_t groups) {
  if (slides.size() == 1)
    return squeeze(convolved(unsqueeze(x, 2), unsqueeze(w, 2), {{}, slides[0]}, groups), {2});
  if (slides.size() == 3) {
    // Each output plane is an image of its own, whose channels are the depth taps of each channel.
    const Value planes = permute(windows_along(x, 2, slides[0]), {0, 2, 1, 5, 3, 4});
    const Shape p = planes.shape();
    const Shape f = w.shape();
    const Value y =
        convolved(reshape(planes, {p[0] * p[1], p[2] * p[3], p[4], p[5]}),
                  reshape(w, {f[0], f[1] * f[2], f[3], f[4]}), {slides[1], slides[2]}, groups);
    return permute(reshape(y, {p[0], p[1], f[0], y.shape()[2], y.shape()[3]}), {0, 2, 1, 3, 4});
  }
  const ConvOptions options = symmetric_options(slides[0], slides[1], groups);
  const Shape& common = options.padding;
  const Shape before{0, 0, slides[0].before - common[0], slides[1].before - common[1]};
  const Shape after{0, 0, slides[0].after - common[0], slides[1].after - common[1]};
  if (before != after) x = pad(x, before, after);
  return conv2d(x, w, options);
}

Value transposed(const Value& x, const Value& w, const Slides& slides, std::int64_t groups) {
  if (slides.size() == 1)
    return squeeze(transposed(unsqueeze(x, 2), unsqueeze(w, 2), {{}, slides[0]}, groups), {2});
  const Shape in = x.shape();
  const auto full_size = [&](std::size_t side) {
    return (in[2 + side] - 1) * slides[side].stride + slides[side].span();
  };
  if (slides.size() == 3) {
    // Each input plane gives an output plane for each depth tap, and those that coincide are added.
    const Shape f = w.shape();
    const Value planes = transposed(
        widened(reshape(permute(x, {0, 2, 1, 3, 4}), {in[0] * in[2], in[1], in[3], in[4]})),
        widened(reshape(w, {f[0], f[1] * f[2], f[3], f[4]})), {slides[1], slides[2]}, groups);
    const Shape p = planes.shape();
    const Value taps =
        permute(reshape(planes, {in[0], in[2], p[1] / f[2], f[2], p[2], p[3]}), {0, 2, 1, 3, 4, 5});
    const Value depths =
        unsqueeze(iota(x, in[2]) * slides[0].stride, 1) + iota(x, f[2]) * slides[0].dilation;
    const Value y = index_add(zeros_like(planes, {in[0], p[1] / f[2], full_size(0), p[2], p[3]}),
                              reshape(depths, {in[2] * f[2]}),
                              reshape(taps, {in[0], p[1] / f[2], in[2] * f[2], p[2], p[3]}), 2);
    return cast(resized(y, 2, -slides[0].before, -slides[0].after), x.dtype());
  }
  const ConvOptions options = symmetric_options(slides[0], slides[1], groups);
  Shape size(2);
  Shape extra(2);  // the output padding that the 2D op can give by itself
  for (const std::size_t side : {0, 1}) {
    extra[side] = std::clamp<std::int64_t>(options.padding[side] - slides[side].after, 0,
                                           slides[side].stride - 1);
    size[side] = full_size(side) - 2 * options.padding[side] + extra[side];
  }
  Value y = conv2d_input_grad(x, w, size, options);
  for (const std::size_t side : {0, 1})
    y = resized(y, 2 + side, options.padding[side] - slides[side].before,
                options.padding[side] - extra[side] - slides[side].after);
  return y;
}

/// The padding after the image that the last window needs beyond `slide.after`.
std::int64_t overhang(const Slide& slide, std::int64_t size, bool ceil_mode) {
  const std::int64_t room = size + slide.before + slide.after - slide.span();
  if (!ceil_mode || room + slide.stride - 1 < 0) return 0;
  const std::int64_t last = (room + slide.stride - 1) / slide.stride * slide.stride;
  // Rounding up adds no window that starts beyond the image.
  return last - (last >= size + slide.before ? slide.stride : 0) - room;
}

Value lowest_of(DType dtype) {
  return visit_dtype(dtype, []<class T>(T) -> Value {
    if constexpr (std::is_integral_v<T>) return std::numeric_limits<T>::min();
    return -HUGE_VAL;
  });
}

/// One axis at a time, which a maximum and a mean both allow.
Value pooled_by_axis(bool averages, const Value& image, const Slides& slides,
                     const PoolOptions& options) {
  Value x = averages ? widened(image) : image;
  for (std::size_t axis = 2; axis < slides.size() + 2; ++axis) {
    const Slide& given = slides[axis - 2];
    const std::int64_t size = x.shape()[axis];
    Slide slide = given;
    slide.after += overhang(given, size, options.ceil_mode);
    if (!averages) {
      x = max(windows_along(x, axis, slide, lowest_of(x.dtype())), {-1});
      continue;
    }
    const Value totals = sum(windows_along(x, axis, slide), {-1});
    const Value counted = resized(ones(x.graph(), {size}, x.dtype()), 0, slide.before, slide.after);
    const Value places = iota(x, counted.shape()[0]);
    const Value weights = options.count_include_pad
                              ? cast(places < size + given.before + given.after, x.dtype())
                              : counted;
    slide.before = slide.after = 0;
    x = totals / along_axis(sum(windows_along(weights, 0, slide), {-1}), axis, slides.size() + 2);
  }
  return cast(x, image.dtype());
}

Value pooled(bool averages, const Value& x, const Shape& kernel, const PoolOptions& options) {
  const std::string_view op = averages ? "avg_pool" : "max_pool";
  Slides slides = slides_of(
      op, spatial_rank(op, x), kernel,
      {options.stride.empty() ? kernel : options.stride, options.padding, options.dilation});
  if (averages && !is_float(x.dtype())) refuse(op, ": needs a floating type, and got ", x.dtype());
  const auto is_plain = [&](const Slide& slide) {
    return slide.before == slide.after && 2 * slide.before <= slide.kernel &&
           (!averages || slide.dilation == 1);
  };
  if (slides.size() == 3 || !is_float(x.dtype()) || !std::ranges::all_of(slides, is_plain))
    return pooled_by_axis(averages, x, slides, options);
  const bool is_line = slides.size() == 1;
  if (is_line) slides.insert(slides.begin(), Slide{});
  const Value image = is_line ? unsqueeze(x, 2) : x;
  const auto [stride, padding, dilation, groups] = symmetric_options(slides[0], slides[1], 1);
  const Shape size{slides[0].kernel, slides[1].kernel};
  const Value y =
      averages
          ? avg_pool2d(image, size, {stride, padding, options.ceil_mode, options.count_include_pad})
          : max_pool2d(image, size, {stride, padding, dilation, options.ceil_mode});
  return is_line ? squeeze(y, {2}) : y;
}

/// The image of a call. A name such as conv1d fixes its rank.
const Value& image_of(const Call& call) {
  const std::string_view name = call.op.name;
  if (name.ends_with('d') && std::ssize(call.type(0).shape) != name[name.size() - 2] - '0' + 2)
    call.refuse("needs a ", name[name.size() - 2] - '0' + 2, "D operand, and got ",
                call.type(0).shape);
  return call.inputs[0];
}

Values expand_conv(const Call& call) {
  const Attributes& given = call.attributes;
  const ConvOptions options{given.get<Shape>("stride"), given.get<Shape>("padding"),
                            given.get<Shape>("dilation"), given.get<std::int64_t>("groups")};
  if (given.find("output_padding") == nullptr)
    return {conv(image_of(call), call.inputs[1], options)};
  return {
      conv_transpose(image_of(call), call.inputs[1], options, given.get<Shape>("output_padding"))};
}

Values expand_pool(const Call& call) {
  const Attributes& given = call.attributes;
  const bool averages = call.op.name.starts_with("avg");
  return {
      pooled(averages, image_of(call), given.get<Shape>("kernel_size"),
             {given.get<Shape>("stride"), given.get<Shape>("padding"), given.get<Shape>("dilation"),
              given.get<bool>("ceil_mode"), averages && given.get<bool>("count_include_pad")})};
}

}  // namespace

Value conv(const Value& x, const Value& w, const ConvOptions& options) {
  return convolved(x, w, filter_slides("conv", x, w, options), options.groups);
}

Value conv_transpose(const Value& x, const Value& w, const ConvOptions& options,
                     const Shape& output_padding) {
  Slides slides = filter_slides("conv_transpose", x, w, options);
  const Shape extra = for_each_axis("conv_transpose", "output_padding", output_padding,
                                    slides.size(), 0, slides.size());
  for (std::size_t side = 0; side < slides.size(); ++side) {
    slides[side].after -= extra[side];
    if (x.shape()[2 + side] > 1 << 30) refuse("conv_transpose: an axis is past 2^30: ", x.shape());
  }
  return transposed(x, w, slides, options.groups);
}

Value max_pool(const Value& x, const Shape& kernel_size, const PoolOptions& options) {
  return pooled(false, x, kernel_size, options);
}

Value avg_pool(const Value& x, const Shape& kernel_size, const PoolOptions& options) {
  return pooled(true, x, kernel_size, options);
}

Value instance_norm(const Value& x, const std::optional<Value>& scale,
                    const std::optional<Value>& bias, double eps) {
  if (x.shape().size() < 3) refuse("instance_norm: needs a 3D+ operand, and got ", x.shape());
  return group_norm(x, std::max<std::int64_t>(x.shape()[1], 1), scale, bias, eps);
}

std::vector<OpDef> detail::spatial_ops() {
  using enum AttributeKind;
  const AttributeDef padding{"padding", integers, Shape{0}};
  const AttributeDef dilation{"dilation", integers, Shape{1}};
  std::vector<AttributeDef> filter{
      {"stride", integers, Shape{1}}, padding, dilation, {"groups", integer, std::int64_t{1}}};
  std::vector<AttributeDef> window{{"kernel_size", integers},
                                   {"stride", integers, Shape{}},
                                   padding,
                                   dilation,
                                   {"ceil_mode", boolean, false}};
  std::vector<OpDef> ops;
  for (const char* name : {"conv", "conv1d", "conv3d"})
    ops.push_back(shorthand(name, 2, filter, expand_conv));
  filter.push_back({"output_padding", integers, Shape{0}});
  for (const char* name :
       {"conv_transpose", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"})
    ops.push_back(shorthand(name, 2, filter, expand_conv));
  for (const char* name : {"max_pool", "max_pool1d", "max_pool3d"})
    ops.push_back(shorthand(name, 1, window, expand_pool));
  window.push_back({"count_include_pad", boolean, true});
  for (const char* name : {"avg_pool", "avg_pool1d", "avg_pool3d"})
    ops.push_back(shorthand(name, 1, window, expand_pool));
  ops.push_back(
      shorthand("instance_norm", 1,
                {{"scale", tensor, false}, {"bias", tensor, false}, {"eps", number, 1e-5}},
                [](const Call& call) {
                  return Values{instance_norm(call.inputs[0], call.operand("scale"),
                                              call.operand("bias"), Call(call).real("eps"))};
                }));
  return ops;
}

}  // namespace kbay
