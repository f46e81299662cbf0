#include "resnet/model.hpp"

#include <cmath>

namespace example::resnet {

using namespace kbay;

namespace {

class Builder {
 public:
  Builder(const Config& config, DType precision) : config_(config), precision_(precision) {}

  Graph build(const Shape& images) {
    Value x = cast(graph_.input("images", {DType::f32, images}), precision_);
    x = max_pool2d(relu(conv("conv1", x, 64, 7, 2)), {3}, {.stride = {2}, .padding = {1}});
    for (int stage = 0; stage < 4; ++stage) {
      for (int index = 0; index < config_.blocks[stage]; ++index) {
        const std::string name =
            "layer" + std::to_string(stage + 1) + "." + std::to_string(index) + ".";
        x = block(name, x, 64 << stage, stage > 0 && index == 0 ? 2 : 1);
      }
    }
    const Value features = mean(x, {2, 3});
    const Value classes = weight("fc.weight", {config_.classes, features.shape()[1]});
    const Value logits =
        matmul(features, transpose(classes)) + weight("fc.bias", {config_.classes});
    graph_.output("logits", cast(logits, DType::f32));
    return graph_;
  }

 private:
  Value weight(const std::string& name, const Shape& shape) {
    return graph_.input(name, {.dtype = precision_, .shape = shape, .constant = true});
  }

  Value conv(const std::string& name, const Value& x, std::int64_t outputs, std::int64_t size,
             std::int64_t stride = 1) {
    const Value w = weight(name + ".weight", {outputs, x.shape()[1], size, size});
    const Value bias = reshape(weight(name + ".bias", {outputs}), {outputs, 1, 1});
    return conv2d(x, w, {.stride = {stride}, .padding = {size / 2}}) + bias;
  }

  Value block(const std::string& name, const Value& x, std::int64_t width, std::int64_t stride) {
    const std::int64_t outputs = config_.bottleneck ? 4 * width : width;
    const Value shortcut = stride == 1 && x.shape()[1] == outputs
                               ? x
                               : conv(name + "downsample.0", x, outputs, 1, stride);
    if (!config_.bottleneck) {
      const Value inner = relu(conv(name + "conv1", x, width, 3, stride));
      return relu(conv(name + "conv2", inner, outputs, 3) + shortcut);
    }
    const Value narrow = relu(conv(name + "conv1", x, width, 1));
    const Value inner = relu(conv(name + "conv2", narrow, width, 3, stride));
    return relu(conv(name + "conv3", inner, outputs, 1) + shortcut);
  }

  const Config& config_;
  DType precision_;
  Graph graph_;
};

void fold(NamedTensors& weights, const std::string& conv, const std::string& norm) {
  const auto tensor = [&](const std::string& name) {
    if (!weights.contains(name)) refuse("the weights have no tensor '" + name + "'");
    return weights.at(name);
  };
  const Shape shape = tensor(conv + ".weight").shape();
  const auto by_channel = [&](const std::string& name) {
    if (shape.size() != 4 || tensor(norm + name).shape() != Shape{shape[0]})
      refuse("the weight '" + norm + name + "' does not fit '" + conv + ".weight'");
    return tensor(norm + name).to_vector<double>();
  };
  const std::vector<double> scale = by_channel(".weight");
  const std::vector<double> mean = by_channel(".running_mean");
  const std::vector<double> variance = by_channel(".running_var");
  std::vector<double> bias = by_channel(".bias");
  std::vector<float> filters = tensor(conv + ".weight").to_vector<float>();

  constexpr double kEps = 1e-5;
  const std::int64_t each = shape[1] * shape[2] * shape[3];
  for (std::int64_t channel = 0; channel < shape[0]; ++channel) {
    const double gain = scale[channel] / std::sqrt(variance[channel] + kEps);
    for (float& value : std::span(filters).subspan(channel * each, each))
      value = static_cast<float>(value * gain);
    bias[channel] -= mean[channel] * gain;
  }
  weights[conv + ".weight"] = Tensor::from(filters, shape);
  weights[conv + ".bias"] = Tensor::from(bias, {shape[0]});
}

}  // namespace

Config::Config(const Json& json) : classes(json.value("num_classes", 1000)) {
  const std::map<std::string, std::array<int, 4>> known{{"resnet18", {2, 2, 2, 2}},
                                                        {"resnet34", {3, 4, 6, 3}},
                                                        {"resnet50", {3, 4, 6, 3}},
                                                        {"resnet101", {3, 4, 23, 3}},
                                                        {"resnet152", {3, 8, 36, 3}}};
  const std::string name = json.value("architecture", "");
  if (!known.contains(name))
    refuse("config.json: the architecture is '" + name +
           "', and not timm's resnet18, 34, 50, 101 or 152");
  if (classes < 1) refuse("config.json: the model has no classes");
  blocks = known.at(name);
  bottleneck = name != "resnet18" && name != "resnet34";
}

Graph build(const Config& config, const Shape& images, DType precision) {
  return Builder(config, precision).build(images);
}

NamedTensors load_weights(const Path& folder) {
  constexpr std::string_view kMark = ".running_var";
  NamedTensors weights = load_tensors(weights_file(folder));
  for (const auto& [name, tensor] : weights) {
    if (!name.ends_with(kMark)) continue;
    // bn2 follows conv2, and downsample.1 follows downsample.0.
    const std::string norm = name.substr(0, name.size() - kMark.size());
    std::string conv = norm;
    if (conv.ends_with("downsample.1")) conv.back() = '0';
    if (const std::size_t at = conv.rfind("bn"); at != std::string::npos)
      conv.replace(at, 2, "conv");
    fold(weights, conv, norm);
  }
  return weights;
}

}  // namespace example::resnet
