#include "try/kernel_graph.hpp"

#include "base/access.hpp"
#include "graph/graph_data.hpp"
#include "graph/parse.hpp"

namespace kbay::cli {
namespace {

using detail::cat;

const char* c_type_of(DType dtype) {
  static const std::map<DType, const char*> kTypes{
      {DType::f64, "double"},    {DType::f32, "float"},   {DType::f16, "_Float16"},
      {DType::bf16, "uint16_t"}, {DType::i64, "int64_t"}, {DType::i32, "int32_t"},
      {DType::i8, "int8_t"},     {DType::u8, "uint8_t"},  {DType::boolean, "bool"}};
  return kTypes.at(dtype);
}

std::string as_identifier(std::string name) {
  std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return name;
}

std::vector<Port> ports_of(const Graph& graph) {
  std::vector<Port> ports = graph.inputs();
  std::ranges::copy(graph.outputs(), std::back_inserter(ports));
  return ports;
}

bool is_contiguous(const TensorSpec& spec) {
  std::int64_t stride = 1;
  for (std::size_t axis = spec.shape.size(); axis-- > 0; stride *= spec.shape[axis]) {
    if (stride > 0 && spec.shape[axis] > 1 && spec.strides[axis] != stride) return false;
  }
  return true;
}

}  // namespace

KernelGraph::KernelGraph(std::string text, const Sizes& sizes) : text_(std::move(text)) {
  const Graph graph = detail::parse_text(text_, {.sizes = sizes, .used_sizes = &size_names_});
  for (const std::string& name : size_names_) given_[name] = sizes.at(name);
  if (!detail::Access::data(graph)->overwritten.empty())
    detail::refuse("a kernel writes only its outputs, so its graph cannot use overwrite");
  const std::vector<Port> ports = ports_of(graph);
  for (const Port& port : ports) {
    if (!is_contiguous(port.spec))
      detail::refuse("a kernel takes dense tensors, and ", detail::quote(port.name),
                     " has strides");
  }
  if (ports.size() + size_names_.size() > kMostArguments)
    detail::fail(ErrorCode::limit, "a kernel takes at most ", kMostArguments, " tensors and sizes");
}

Graph KernelGraph::at(const Sizes& sizes) const { return Graph::parse(text_, {}, {}, sizes); }

std::string KernelGraph::describe(const Sizes& sizes) const {
  std::vector<std::string> parts;
  for (const std::string& name : size_names_) parts.push_back(cat(name, "=", sizes.at(name)));
  return detail::join(parts, " ");
}

std::string KernelGraph::signature(const std::string& function, bool takes_stream) const {
  const Graph graph = at(given_);
  std::vector<std::string> parameters;
  for (const Port& port : ports_of(graph)) {
    const bool is_half_on_gpu = takes_stream && port.spec.dtype == DType::f16;
    parameters.push_back(cat(parameters.size() < graph.inputs().size() ? "const " : "",
                             is_half_on_gpu ? "__half" : c_type_of(port.spec.dtype), "* ",
                             as_identifier(port.name)));
  }
  for (const std::string& name : size_names_)
    parameters.push_back("int64_t " + as_identifier(name));
  if (takes_stream) parameters.emplace_back("cudaStream_t stream");
  return cat("void ", function, "(", detail::join(parameters, ", "), ")");
}

std::vector<Sizes> KernelGraph::awkward_sizes(
    const std::function<bool(const Graph&)>& is_affordable) const {
  const auto is_usable = [&](const Sizes& sizes) {
    try {
      return is_affordable(at(sizes));
    } catch (const Error&) {
      return false;  // the graph is not valid at these sizes
    }
  };
  if (size_names_.empty()) return {};
  Sizes round = given_;
  for (std::int64_t most = 64; most >= 2; most /= 2) {
    Sizes smaller = given_;
    for (auto& [name, size] : smaller) size = std::min(size, most);
    if (!is_usable(smaller)) continue;
    round = smaller;
    break;
  }
  std::vector<Sizes> all;
  const auto add = [&](const Sizes& sizes) {
    if (std::ranges::count(all, sizes) == 0 && is_usable(sizes)) all.push_back(sizes);
  };
  add(round);
  // The even values serve a size that the graph divides.
  for (const std::int64_t value : {17, 1, 2, 7, 24, 31, 65, 130}) {
    for (const std::string& name : size_names_) {
      Sizes sizes = round;
      sizes[name] = value;
      add(sizes);
    }
  }
  // One size is long, and passes a block of 256 or 512, while the others are short and odd.
  for (const std::string& longest : size_names_) {
    for (const std::int64_t value : {std::int64_t{3}, std::int64_t{515}, given_.at(longest) + 1}) {
      Sizes sizes;
      for (const std::string& name : size_names_) sizes.emplace(name, 13 + 6 * std::ssize(sizes));
      sizes[longest] = value;
      add(sizes);
    }
  }
  return all;
}

}  // namespace kbay::cli
