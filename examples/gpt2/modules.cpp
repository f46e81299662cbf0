#include "gpt2/modules.hpp"

namespace example::gpt2 {

using namespace kbay;

namespace {

using Inputs = const std::vector<Value>&;
using std::make_shared;
using std::shared_ptr;

constexpr nn::Initial kSmall{0, 0.02};

/// A linear layer whose matrix is stored as [inputs, outputs].
class Conv1D : public nn::Module {
 public:
  Conv1D(std::int64_t inputs, std::int64_t outputs)
      : weight_(add_parameter("weight", {inputs, outputs}, kSmall)),
        bias_(add_parameter("bias", {outputs})) {}

 private:
  Value forward(nn::Trace& trace, Inputs inputs) const override {
    return matmul(inputs[0], trace[weight_]) + trace[bias_];
  }

  nn::Parameter weight_;
  nn::Parameter bias_;
};

class Attention : public nn::Module {
 public:
  Attention(const Config& config, std::int64_t layer)
      : heads_(config.heads),
        scale_(config.attention_scale(layer)),
        in_(add_module("c_attn", make_shared<Conv1D>(config.width, 3 * config.width))),
        out_(add_module("c_proj", make_shared<Conv1D>(config.width, config.width))) {}

 private:
  Value forward(nn::Trace& trace, Inputs inputs) const override {
    const auto [q, k, v] = split_heads((*in_)(trace, inputs), heads_);
    return (*out_)(trace, merge_heads(attention(q, k, v, {.causal = true, .scale = scale_})));
  }

  std::int64_t heads_;
  double scale_;
  shared_ptr<Conv1D> in_;
  shared_ptr<Conv1D> out_;
};

class Mlp : public nn::Module {
 public:
  explicit Mlp(const Config& config)
      : activation_(config.activation),
        in_(add_module("c_fc", make_shared<Conv1D>(config.width, config.inner_width))),
        out_(add_module("c_proj", make_shared<Conv1D>(config.inner_width, config.width))) {}

 private:
  Value forward(nn::Trace& trace, Inputs inputs) const override {
    return (*out_)(trace, activation_((*in_)(trace, inputs)));
  }

  decltype(Config::activation) activation_;
  shared_ptr<Conv1D> in_;
  shared_ptr<Conv1D> out_;
};

class Block : public nn::Module {
 public:
  Block(const Config& config, const Training& training, std::int64_t layer)
      : first_norm_(add_module("ln_1", make_shared<nn::LayerNorm>(config.width, config.eps))),
        attention_(add_module("attn", make_shared<Attention>(config, layer))),
        second_norm_(add_module("ln_2", make_shared<nn::LayerNorm>(config.width, config.eps))),
        mlp_(add_module("mlp", make_shared<Mlp>(config))),
        drop_(training.dropout) {
    set_recomputed(training.recompute);
  }

 private:
  Value forward(nn::Trace& trace, Inputs inputs) const override {
    const Value x = inputs[0] + drop_(trace, (*attention_)(trace, (*first_norm_)(trace, inputs)));
    return x + drop_(trace, (*mlp_)(trace, (*second_norm_)(trace, x)));
  }

  shared_ptr<nn::Module> first_norm_;
  shared_ptr<nn::Module> attention_;
  shared_ptr<nn::Module> second_norm_;
  shared_ptr<nn::Module> mlp_;
  nn::Dropout drop_;
};

shared_ptr<nn::Module> blocks(const Config& config, const Training& training) {
  std::vector<shared_ptr<nn::Module>> all;
  for (std::int64_t layer = 0; layer < config.layers; ++layer)
    all.push_back(make_shared<Block>(config, training, layer));
  return make_shared<nn::Sequential>(all);
}

class LanguageModel : public nn::Module {
 public:
  LanguageModel(const Config& config, const Training& training)
      : words_(add_module("wte", make_shared<nn::Embedding>(config.vocabulary, config.width,
                                                            nn::EmbeddingOptions{kSmall}))),
        places_(add_module("wpe", make_shared<nn::Embedding>(config.positions, config.width,
                                                             nn::EmbeddingOptions{kSmall}))),
        blocks_(add_module("h", blocks(config, training))),
        norm_(add_module("ln_f", make_shared<nn::LayerNorm>(config.width, config.eps))),
        head_(
            add_module("lm_head", make_shared<nn::Linear>(config.width, config.vocabulary, false))),
        drop_(training.dropout),
        is_mixed_(training.is_mixed) {
    if (config.ties_embeddings) head_->weight.tie(words_->weight);
  }

 private:
  Value forward(nn::Trace& trace, Inputs inputs) const override {
    const Value places = slice(trace[places_->weight], 0, 0, inputs.at(0).shape().at(1));
    const Value x = drop_(trace, (*words_)(trace, inputs) + places);
    const Value features = (*norm_)(trace, (*blocks_)(trace, x));
    if (!is_mixed_) return (*head_)(trace, features);
    // The head's rows share a component that puts every logit near -100, which would waste most of
    // the precision of f16 or bf16. Softmax is shift-invariant, so subtract the mean row.
    const Value rows = trace[head_->weight];
    return matmul(features, transpose(rows - mean(rows, {0})));
  }

  shared_ptr<nn::Embedding> words_;
  shared_ptr<nn::Embedding> places_;
  shared_ptr<nn::Module> blocks_;
  shared_ptr<nn::Module> norm_;
  shared_ptr<nn::Linear> head_;
  nn::Dropout drop_;
  bool is_mixed_;
};

}  // namespace

shared_ptr<nn::Module> language_model(const Config& config, const Training& training) {
  return make_shared<LanguageModel>(config, training);
}

Value next_token_loss(const Value& logits, const Value& targets) {
  return cross_entropy(logits, targets, {.axis = -1});
}

std::function<Tensor(const std::string&)> weight_reader(const Path& folder) {
  return [folder](const std::string& name) {
    const NamedTensors found = load_weights(folder, name);
    if (found.empty()) refuse("the weights have no tensor '" + name + "'");
    return found.begin()->second;
  };
}

// The root unit stays f32: it holds the embeddings, whose rounding would affect every logit.
ShardingOptions block_by_block(ShardStrategy strategy, DType precision) {
  return {.settings = {strategy}, .policy = [precision](const WrapCandidate& candidate) {
            candidate.settings.parameter_type = precision;
            return wrap::by_class<Block>()(candidate);
          }};
}

}  // namespace example::gpt2
