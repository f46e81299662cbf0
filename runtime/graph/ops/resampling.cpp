// Ops that read a tensor at computed coordinates: padding with a mode, interpolate and grid_sample.
#include <kbay/nn.hpp>

#include "base/access.hpp"
#include "base/dtype.hpp"
#include "base/layout.hpp"
#include "graph/gradient.hpp"

namespace kbay {

using namespace detail;

namespace {

enum class Filter { nearest, linear, cubic };

/// PyTorch's names have the number of axes in front, as in "bilinear".
Filter filter_of(std::string_view op, std::string_view mode) {
  if (mode == "bilinear" || mode == "trilinear") return Filter::linear;
  if (mode == "bicubic") return Filter::cubic;
  return static_cast<Filter>(choice_of(op, "mode", mode, {"nearest", "linear", "cubic"}));
}

/// The weight of a sample at a distance that is not negative.
Value filter_weight(Filter filter, const Value& distance, double a) {
  if (filter == Filter::linear) return maximum(1 - distance, 0);
  const Value inner = ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  const Value outer = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a;
  return where(distance <= 1, inner, where(distance < 2, outer, 0));
}

/// Folds integers into [0, size), with or without repeating the edges.
Value reflected(const Value& index, std::int64_t size, bool repeats_edge) {
  const std::int64_t period = repeats_edge ? 2 * size : std::max<std::int64_t>(2 * size - 2, 1);
  const Value phase = remainder(index, period);
  return where(phase < size, phase, period - (repeats_edge ? 1 : 0) - phase);
}

/// For each element of the result, its coordinate in the input.
Value source_coordinates(const Value& places, std::int64_t size, const ResizedAxis& axis,
                         std::string_view mode) {
  const auto from = static_cast<double>(size);
  const auto to = static_cast<double>(axis.size);
  Value centred = (places + 0.5) / axis.scale - 0.5;
  switch (choice_of("interpolate", "coordinates", mode,
                    {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                     "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"})) {
    case 0: return centred;
    case 1: return centred + from / 2 * (1 - to / (axis.scale * from));
    case 2: return to > 1 ? centred : places;
    case 3: return places * (from - 1) / std::max(to - 1, 1.0);
    case 4: return places / axis.scale;
    case 5: return (places + 0.5) / axis.scale;
    default:
      if (to == 1) return places + (axis.start + axis.end) / 2 * (from - 1);
      return places * ((axis.end - axis.start) * (from - 1)) / (to - 1) + axis.start * (from - 1);
  }
}

Value rounded_coordinates(const Value& at, std::string_view rounding) {
  const std::size_t rule = choice_of("interpolate", "rounding", rounding,
                                     {"floor", "ceil", "round_prefer_floor", "round_prefer_ceil"});
  const Value shifted = rule < 2 ? at : at + (rule == 2 ? -0.5 : 0.5);
  return rule == 1 || rule == 2 ? ceil(shifted) : floor(shifted);
}

Value filtered(const Value& x, const Value& at, const ResizedAxis& axis, Filter filter,
               const InterpolateOptions& options) {
  const std::int64_t size = x.shape()[axis.axis];
  const double squeeze_by = options.antialias ? std::min(axis.scale, 1.0) : 1;
  const double reach = std::ceil((filter == Filter::linear ? 1 : 2) / squeeze_by);
  if (reach > 1 << 26) refuse("interpolate: the scale ", axis.scale, " is too small");
  const auto taps = static_cast<std::int64_t>(2 * reach);
  const Value places = floor(at) + unsqueeze(cast(iota(x, taps), at.dtype()) + (1 - reach), 1);
  Value weights = filter_weight(filter, abs(places - at) * squeeze_by, options.cubic_coefficient);
  const Value inside = clamp(places, 0, size - 1);
  if (options.exclude_outside) weights = where(inside == places, weights, 0);
  if (options.exclude_outside || options.antialias) weights = weights / sum(weights, {0}, true);
  return apply_one("weighted_select", {x, cast(inside, DType::i64), weights},
                   {{"axis", axis.axis}});
}

/// One of the pixels that a sample is mixed from.
struct Tap {
  Value row;  ///< among all pixels of the batch
  std::optional<Value> weight{};
  std::optional<Value> is_inside{};
};

std::vector<Tap> taps_along(const Value& grid, std::int64_t size, Filter filter,
                            const GridSampleOptions& options) {
  const std::size_t padding = choice_of("grid_sample", "padding_mode", options.padding_mode,
                                        {"zeros", "border", "reflection"});
  const Value at =
      options.align_corners ? (grid + 1) / 2 * (size - 1) : ((grid + 1) * size - 1) / 2;
  const Value base = filter == Filter::nearest ? round(at) : floor(at);
  const Value whole = cast(clamp(base, -0x1p40, 0x1p40), DType::i64);
  std::vector<Tap> taps;
  for (int offset = filter == Filter::cubic ? -1 : 0; offset <= static_cast<int>(filter);
       ++offset) {
    const Value index = whole + offset;
    Tap& tap = taps.emplace_back(Tap{padding == 2 ? reflected(index, size, !options.align_corners)
                                                  : clamp(index, 0, size - 1)});
    if (filter != Filter::nearest)
      tap.weight = filter_weight(filter, abs(at - base - offset), -0.75);
    if (padding == 0) tap.is_inside = tap.row == index;
  }
  return taps;
}

Values expand_interpolate(const Call& call) {
  const Attributes& given = call.attributes;
  const Shape shape = call.type(0).shape;
  const auto& sizes = given.get<Shape>("size");
  Call reader = call;
  const double factor = reader.real("scale_factor");
  if (sizes.empty() == (factor == 0) || sizes.size() > shape.size() || factor < 0 || factor > 1e9)
    call.refuse("needs either a positive scale_factor=, or size= for the last axes of ", shape);
  std::vector<ResizedAxis> axes;
  const std::int64_t rank = std::ssize(shape);
  for (std::int64_t axis = sizes.empty() ? 2 : rank - std::ssize(sizes); axis < rank; ++axis) {
    const auto scaled = std::min(static_cast<double>(shape[axis]) * factor, 0x1p62);
    axes.push_back(
        {axis, sizes.empty() ? static_cast<std::int64_t>(scaled) : sizes[axes.size()], factor});
  }
  // PyTorch's antialiasing is Pillow's.
  const bool antialias = given.get<bool>("antialias");
  return {interpolate(
      call.inputs[0], axes,
      {given.get<std::string>("mode"),
       given.get<bool>("align_corners") ? "align_corners" : given.get<std::string>("coordinates"),
       given.get<std::string>("rounding"), antialias, antialias,
       reader.real("cubic_coefficient", antialias ? -0.5 : -0.75)})};
}

}  // namespace

Value pad(const Value& x, const Shape& before, const Shape& after, std::string_view mode,
          const Value& value) {
  const std::size_t rule =
      choice_of("pad", "mode", mode, {"constant", "reflect", "replicate", "circular"});
  Value padded = pad(x, before, after);  // which also validates the counts
  const Shape shape = x.shape();
  if (rule == 0) {
    const Number* const number = Access::number(value);
    const Value fill = number != nullptr ? literal(Access::graph(x), *number, x.dtype()) : value;
    if (const auto plain = number_in(fill); plain == 0 && !std::signbit(*plain)) return padded;
    Shape extent = shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (before[axis] + after[axis] == 0) extent[axis] = 1;
    }
    return where(pad(ones(x.graph(), extent, DType::boolean), before, after), padded,
                 cast(fill, x.dtype()));
  }
  Value y = x;
  for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    const std::int64_t size = shape[axis];
    if (padded.shape()[axis] == size) continue;
    if (size == 0) refuse("pad: axis ", axis, " of ", shape, " has no elements to repeat");
    const Value index = iota(x, padded.shape()[axis]) - before[axis];
    y = index_select(y,
                     rule == 1 ? reflected(index, size, false)
                               : (rule == 2 ? clamp(index, 0, size - 1) : remainder(index, size)),
                     axis);
  }
  return y;
}

Value interpolate(const Value& x, const std::vector<ResizedAxis>& axes,
                  const InterpolateOptions& options) {
  const Filter filter = filter_of("interpolate", options.mode);
  const std::string_view usual = filter == Filter::nearest ? "asymmetric" : "half_pixel";
  const std::string_view mode = options.coordinates.empty() ? usual : options.coordinates;
  const DType real = x.dtype() == DType::f64 ? DType::f64 : DType::f32;
  const bool crops = mode == "tf_crop_and_resize";
  const std::int64_t rank = std::ssize(x.shape());
  Value y = x;
  std::vector<Value> outside;
  for (ResizedAxis axis : axes) {
    if (axis.axis < -rank || axis.axis >= rank || axis.size < 0 || !(axis.scale >= 0))
      refuse("interpolate: cannot resize axis ", axis.axis, " of ", x.shape(), " to ", axis.size);
    axis.axis = (axis.axis + rank) % rank;
    const std::int64_t size = y.shape()[axis.axis];
    if (axis.size == 0) y = slice(y, axis.axis, 0, 0);
    if (axis.size > 0 && size == 0) refuse("interpolate: an axis of ", x.shape(), " is empty");
    if (axis.size == 0) continue;
    if (axis.scale == 0) axis.scale = static_cast<double>(axis.size) / static_cast<double>(size);
    if (axis.size == size && axis.scale == 1 && (!crops || (axis.start == 0 && axis.end == 1)))
      continue;
    const Value at = source_coordinates(cast(iota(x, axis.size), real), size, axis, mode);
    if (crops) outside.push_back(along_axis((at < 0) + (at > size - 1), axis.axis, rank));
    if (filter == Filter::nearest) {
      const Value index = cast(rounded_coordinates(at, options.rounding), DType::i64);
      y = index_select(y, clamp(index, 0, size - 1), axis.axis);
    } else {
      y = filtered(cast(y, real), at, axis, filter, options);
    }
  }
  for (const Value& mask : outside) y = where(mask, options.extrapolation_value, y);
  return cast(is_float(x.dtype()) || !is_float(y.dtype()) ? y : round(y), x.dtype());
}

Value grid_sample(const Value& x, const Value& grid, const GridSampleOptions& options) {
  const Filter filter = filter_of("grid_sample", options.mode);
  const Shape image = x.shape();
  Shape points = grid.shape();
  const std::int64_t axes = std::ssize(image) - 2;
  if (axes < 1 || axes > 3 || points.size() != image.size() || points[0] != image[0] ||
      points.back() != axes || !is_float(grid.dtype()))
    refuse("grid_sample: needs [N,C,...] with up to three further axes, and floats in [N,...,axes]",
           ", and got ", image, " and ", points);
  const std::int64_t pixels = element_count({image.begin() + 2, image.end()});
  const std::int64_t count = element_count({points.begin() + 1, points.end() - 1});
  const Value coordinates = reshape(widened(grid), {image[0], count, axes});
  std::vector<Tap> taps{{reshape(iota(x, image[0]), {image[0], 1, 1})}};
  for (std::int64_t axis = 0; axis < axes; ++axis) {
    const auto joined = [](const std::optional<Value>& a, const std::optional<Value>& b) {
      return a && b ? std::optional(*a * *b) : b;
    };
    const std::int64_t size = image[2 + axis];
    const std::vector<Tap> earlier = std::exchange(taps, {});
    for (const Tap& own :
         taps_along(slice(coordinates, 2, axes - 1 - axis, axes - axis), size, filter, options)) {
      for (const Tap& tap : earlier)
        taps.push_back({tap.row * size + own.row, joined(tap.weight, own.weight),
                        joined(tap.is_inside, own.is_inside)});
    }
  }
  const Value rows =
      reshape(transpose(reshape(x, {image[0], image[1], pixels})), {image[0] * pixels, image[1]});
  std::optional<Value> total;
  for (const Tap& tap : taps) {
    Value term = reshape(index_select(rows, reshape(tap.row, {image[0] * count})),
                         {image[0], count, image[1]});
    if (tap.is_inside) term = where(*tap.is_inside, term, false);
    if (tap.weight) term = term * *tap.weight;
    total = total ? *total + term : term;
  }
  points.pop_back();
  points.insert(points.begin() + 1, image[1]);
  return reshape(transpose(cast(total.value(), x.dtype())), points);
}

std::vector<OpDef> detail::resampling_ops() {
  using enum AttributeKind;
  const AttributeDef align_corners{"align_corners", boolean, false};
  return {shorthand("interpolate", 1,
                    {{"size", integers, Shape{}},
                     {"scale_factor", number, false},
                     {"mode", text, std::string("nearest")},
                     align_corners,
                     {"antialias", boolean, false},
                     {"coordinates", text, std::string()},
                     {"rounding", text, std::string("floor")},
                     {"cubic_coefficient", number, false}},
                    expand_interpolate),
          shorthand("grid_sample", 2,
                    {{"mode", text, std::string("linear")},
                     {"padding_mode", text, std::string("zeros")},
                     align_corners},
                    [](const Call& call) {
                      const Attributes& given = call.attributes;
                      return Values{grid_sample(
                          call.inputs[0], call.inputs[1],
                          {given.get<std::string>("mode"), given.get<std::string>("padding_mode"),
                           given.get<bool>("align_corners")})};
                    })};
}

}  // namespace kbay
