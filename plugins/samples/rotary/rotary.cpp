// A custom op: rotary.embed(x, cos, sin, interleaved=false).
//
// x is [..., positions, width], and the tables are [positions, width / 2]. The op rotates each pair
// of x's columns by its angle. A pair is i and i + width / 2, or two neighbours if interleaved.
#include <kbay/sdk.hpp>
#include <numeric>

namespace {

namespace sdk = kbay::sdk;
using std::to_string;

bool is_interleaved(const sdk::Graph& call) {
  return sdk::attribute(call.node(0), "interleaved")[0] != 0;
}

template <class T>
void rotate(const sdk::Call& call) {
  const sdk::View<const T> x = call.input<T>(0);
  const std::int64_t pairs = x.size(-1) / 2;
  const auto half = [&](const auto& whole, int which) {
    return is_interleaved(call.graph) ? whole.slice(-1, which, pairs, 2)
                                      : whole.slice(-1, which * pairs, pairs);
  };
  const auto table = [&](int which) { return call.input<T>(which).broadcast(half(x, 0).tensor()); };
  const auto turn = [](T& first, T& second, T a, T b, T cosine, T sine) {
    first = a * cosine - b * sine;
    second = b * cosine + a * sine;
  };
  sdk::for_each(turn, half(call.output<T>(), 0), half(call.output<T>(), 1), half(x, 0), half(x, 1),
                table(1), table(2));
}

/// Graph text that assigns the two elements of each pair to NAME.a and NAME.b. f16 and bf16 become
/// f32.
std::string halves(const sdk::Graph& call, const std::string& name) {
  const std::string pairs = to_string(call.input(0, 1).shape[1]);
  const std::string whole = sdk::is_half(call.input(0).dtype) ? "cast(" + name + ", f32)" : name;
  const auto part = [&](const char* suffix, const std::string& range) {
    return name + suffix + " = slice(" + name + ".all, axis=-1, " + range + ")\n";
  };
  return name + ".all = " + whole + "\n" +
         (is_interleaved(call) ? part(".a", "step=2") + part(".b", "start=1, step=2")
                               : part(".a", "stop=" + pairs) + part(".b", "start=" + pairs));
}

std::string list_of(sdk::Sizes sizes) {
  std::string text = "[";
  for (const std::int64_t size : sizes) text += to_string(size) + ",";
  return text + "]";
}

struct Embed {
  static constexpr const char* kName = "rotary.embed";
  static constexpr int kInputs = 3;
  static constexpr kbay_attribute kAttributes[] = {sdk::boolean<false>("interleaved")};
  static constexpr const char* kCases[] = {
      "x: f64[2,3,5,6]; c: f64[5,3]; s: f64[5,3]; y = rotary.embed(x, c, s)",
      "x: f64[5,6]; c: f64[5,3]; s: f64[5,3]; y = rotary.embed(x, c, s, interleaved=true)",
      "x: f32[2,3,37,34]; c: f32[37,17]; s: f32[37,17]; y = rotary.embed(x, c, s)",
      "x: f32[3,7,64]; c: const f32[7,32]; y = rotary.embed(x, c, c, interleaved=true)",
      "x: f32[0,1,2]; c: f32[1,1]; s: f32[1,1]; y = rotary.embed(x, c, s)",
      "x: bf16[2,9,16]; c: bf16[9,8]; s: bf16[9,8]; y = rotary.embed(x, c, s)"};

  static std::vector<sdk::Type> infer(const sdk::Graph& call) {
    const kbay_tensor& x = call.input(0);
    sdk::require(sdk::is_float(x.dtype) && x.rank >= 2 && x.rank < KBAY_MAX_RANK &&
                     x.shape[x.rank - 1] % 2 == 0,
                 "x has to be floats of rank 2 to 7, with an even width");
    const std::int64_t wanted[] = {x.shape[x.rank - 2], x.shape[x.rank - 1] / 2};
    for (const int table : {1, 2}) {
      sdk::require(call.input(0, table).dtype == x.dtype &&
                       std::ranges::equal(sdk::shape(call.input(0, table)), wanted),
                   "cos and sin have to be of x's type, and [" + to_string(wanted[0]) + "," +
                       to_string(wanted[1]) + "]");
    }
    return {sdk::type_like(x)};
  }

  static void reference(const sdk::Call& call) { rotate<double>(call); }

  static std::string decompose(const sdk::Graph& call) {
    const kbay_tensor& x = call.input(0);
    std::vector<std::int64_t> column = sdk::type_like(x).shape;
    column.back() /= 2;
    column.push_back(1);
    const std::string joined =
        is_interleaved(call) ? "reshape(concat(reshape(p, " + list_of(column) + "), reshape(q, " +
                                   list_of(column) + "), axis=-1), " + list_of(sdk::shape(x)) + ")"
                             : "concat(p, q, axis=-1)";
    return halves(call, "x0") + "p = x0.a * x1 - x0.b * x2; q = x0.b * x1 + x0.a * x2\n" +
           "y = cast(" + joined + ", " + sdk::name_of(x.dtype) + ")";
  }

  // The transpose of a rotation is the rotation by the opposite angle.
  static std::string gradient(const sdk::Graph& call) {
    std::vector<std::int64_t> batch(call.input(0).rank - 2);
    std::iota(batch.begin(), batch.end(), 0);
    const auto summed = [&](const std::string& terms) {
      return batch.empty() ? terms : "sum(" + terms + ", " + list_of(batch) + ")";
    };
    return halves(call, "x0") + halves(call, "dy0") + "dx0 = rotary.embed(dy0, x1, -x2, " +
           (is_interleaved(call) ? "true" : "false") + ")\n" +
           "dx1 = " + summed("dy0.a * x0.a + dy0.b * x0.b") + "\n" +
           "dx2 = " + summed("dy0.b * x0.a - dy0.a * x0.b");
  }
};

// The op's own kernel. Other dtypes and devices run the decomposition.
void propose(const sdk::Proposal& proposal) {
  const sdk::Nodes nodes = sdk::match(proposal.graph, {Embed::kName}, KBAY_F32, {"interleaved"});
  nodes.empty() ? proposal.decline("it runs rotary.embed on f32") : proposal.offer_nodes(nodes);
}

constexpr sdk::Engine kOnePass{"one_pass", propose, sdk::build<sdk::Function<rotate<float>>>};

}  // namespace

const kbay_plugin* kbay_plugin_entry() {
  return sdk::plugin<kOnePass>("rotary", "1.0", "cpu", sdk::ops<Embed>);
}
