// Implements the extension "ops/1" from structs. See kbay_op for the rules. An op looks like this:
//
//     struct Twice {
//       static constexpr const char* kName = "mine.twice";
//       static constexpr int kInputs = 1;
//       static std::vector<sdk::Type> infer(const sdk::Graph& call);  // one for each output
//       static void reference(const sdk::Call& call);
//     };
//
// It may also have kOutputs, kAttributes (an array of kbay_attribute), kCases (an array of const
// char*), and the functions decompose and gradient, from a Graph to a std::string.
#pragma once

#include <kbay/sdk/call.hpp>

namespace kbay::sdk {

struct Type {
  kbay_dtype dtype;
  std::vector<std::int64_t> shape;
};

inline Type type_like(const kbay_tensor& tensor) {
  return {tensor.dtype, {tensor.shape, tensor.shape + tensor.rank}};
}

/// For use in shape inference: throws with `rule` as the message unless the condition holds.
inline void require(bool holds, const std::string& rule) {
  if (!holds) throw Failure(KBAY_INVALID_ARGUMENT, rule);
}

namespace internal {
template <std::int64_t Default>
inline constexpr std::int64_t kStored = Default;
}

// Attributes with their defaults.
template <bool Default>
constexpr kbay_attribute boolean(const char* name) {
  return {sizeof(kbay_attribute),
          KBAY_ATTRIBUTE_BOOL,
          name,
          1,
          &internal::kStored<std::int64_t{Default}>,
          0};
}
template <std::int64_t Default>
constexpr kbay_attribute integer(const char* name) {
  return {sizeof(kbay_attribute), KBAY_ATTRIBUTE_INT, name, 1, &internal::kStored<Default>, 0};
}
constexpr kbay_attribute real(const char* name, double fallback) {
  return {sizeof(kbay_attribute), KBAY_ATTRIBUTE_REAL, name, 0, nullptr, fallback};
}

template <class Op>
class Definition {
 public:
  /// The result has static lifetime, so it can also be passed to kbay::register_op.
  static const kbay_op& get() {
    static const auto* const only = new Definition;
    return only->op_;
  }

 private:
  static constexpr int outputs() {
    if constexpr (requires { Op::kOutputs; }) return Op::kOutputs;
    return 1;
  }

  Definition() {
    if constexpr (requires { Op::kAttributes; }) {
      for (const kbay_attribute& attribute : Op::kAttributes) attributes_.push_back(&attribute);
    }
    if constexpr (requires { Op::kCases; })
      cases_.assign(std::begin(Op::kCases), std::end(Op::kCases));
    cases_.push_back(nullptr);
    op_ = {sizeof op_,   Op::kInputs,
           outputs(),    static_cast<std::int32_t>(attributes_.size()),
           Op::kName,    attributes_.data(),
           infer,        reference,
           nullptr,      nullptr,
           cases_.data()};
    if constexpr (requires { Op::decompose; }) op_.decompose = write<Op::decompose>;
    if constexpr (requires { Op::gradient; }) op_.gradient = write<Op::gradient>;
  }

  static kbay_status infer(const kbay_graph* call, kbay_tensor* const* results, kbay_error* error) {
    return guarded(error, [&] {
      const std::vector<Type> types = Op::infer(Graph(*call));
      require(std::ssize(types) == outputs(), "its shape rule has to give a type for each output");
      for (int i = 0; i < outputs(); ++i) {
        require(types[i].shape.size() <= KBAY_MAX_RANK, "a result is past the limit of rank 8");
        results[i]->dtype = types[i].dtype;
        results[i]->rank = static_cast<std::int32_t>(types[i].shape.size());
        std::ranges::copy(types[i].shape, results[i]->shape);
      }
    });
  }
  static kbay_status reference(const kbay_graph* call, const kbay_buffer* buffers,
                               kbay_error* error) {
    return guarded(error, [&] { Op::reference({Graph(*call), buffers}); });
  }
  template <std::string (*Text)(const Graph&)>
  static kbay_status write(const kbay_graph* call, const kbay_text* text, kbay_error* error) {
    return guarded(error, [&] { text->write(text->context, Text(Graph(*call)).c_str()); });
  }

  std::vector<const kbay_attribute*> attributes_;
  std::vector<const char*> cases_;
  kbay_op op_{};
};

/// Use this as kbay_plugin.extension to export `Ops`.
template <class... Ops>
const void* ops(const char* extension) {
  static const kbay_op* const list[] = {&Definition<Ops>::get()...};
  static const kbay_ops_api api{sizeof api, sizeof...(Ops), list};
  return std::string_view(extension) == KBAY_OPS_EXTENSION ? &api : nullptr;
}

}  // namespace kbay::sdk
