// kbay-embed: an HTTP service for sentence embeddings, on an ONNX encoder such as all-MiniLM-L6-v2.
//
//     kbay-embed model.onnx 8080
//     curl localhost:8080/embed --json '{"tokens": [[101, 7592, 102], [101, 2088, 999, 102]]}'
#include <httplib.h>

#include <charconv>
#include <kbay/kbay.hpp>
#include <kbay/onnx.hpp>
#include <nlohmann/json.hpp>

namespace {

using Json = nlohmann::json;
using kbay::Tensor;
using kbay::Value;

constexpr std::int64_t kMostSentences = 64;
constexpr std::int64_t kMostTokens = 512;

/// Pads the sentences to one length.
kbay::NamedTensors batch_of(const Json& sentences) {
  const std::int64_t count = std::ssize(sentences);
  if (!sentences.is_array() || count == 0 || count > kMostSentences)
    throw std::invalid_argument("'tokens' has to be a list of 1 to 64 sentences");
  std::int64_t length = 0;
  for (const Json& sentence : sentences) {
    if (!sentence.is_array() || sentence.empty() || std::ssize(sentence) > kMostTokens ||
        !std::ranges::all_of(sentence, &Json::is_number_unsigned))
      throw std::invalid_argument("a sentence has to be a list of 1 to 512 token ids");
    length = std::max<std::int64_t>(length, std::ssize(sentence));
  }
  const std::vector<std::int64_t> zeros(count * length);
  std::vector ids = zeros;
  std::vector mask = zeros;
  for (std::int64_t row = 0; row < count; ++row) {
    std::ranges::copy(sentences[row].get<kbay::Shape>(), ids.begin() + row * length);
    std::fill_n(mask.begin() + row * length, sentences[row].size(), 1);
  }
  return {{"input_ids", Tensor::from(ids, {count, length})},
          {"attention_mask", Tensor::from(mask, {count, length})},
          {"token_type_ids", Tensor::from(zeros, {count, length})}};
}

/// The mean over each sentence's tokens, scaled to a length of 1.
Value pooled(const Value& hidden, const Value& mask) {
  const Value total = sum(hidden * unsqueeze(mask, 2), {1});
  return total * rsqrt(sum(total * total, {1}, true));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: kbay-embed MODEL.onnx PORT");
  const kbay::Backend backend = kbay::Runtime().backend("auto");
  const kbay::Model model = kbay::load_onnx(backend, argv[1]);
  const auto pool = backend.compile(pooled);

  // The server's threads share the model, which plans each new batch shape as it arrives.
  httplib::Server server;
  server.set_payload_max_length(1 << 20);
  server.Post("/embed", [&](const httplib::Request& request, httplib::Response& response) {
    Json reply;
    try {
      const kbay::NamedTensors batch = batch_of(Json::parse(request.body).at("tokens"));
      const Tensor hidden = model.run(batch).at(model.outputs().at(0).name);
      const Tensor vectors = pool(hidden, backend.upload(batch.at("attention_mask")));
      const std::vector<float> values = vectors.to_vector<float>();
      const std::int64_t width = vectors.shape()[1];
      for (auto row = values.begin(); row != values.end(); row += width)
        reply["embeddings"].push_back(std::vector(row, row + width));
    } catch (const std::exception& error) {
      response.status = httplib::BadRequest_400;
      reply = {{"error", error.what()}};
    }
    response.set_content(reply.dump(-1, ' ', false, Json::error_handler_t::replace),
                         "application/json");
  });

  // Port 0 takes any free one.
  const std::string host = "127.0.0.1";
  int port = -1;
  std::from_chars(argv[2], argv[2] + std::strlen(argv[2]), port);
  if (port == 0) {
    port = server.bind_to_any_port(host);
  } else if (port < 0 || port > 65535 || !server.bind_to_port(host, port)) {
    throw std::runtime_error(std::string("cannot listen on port ") + argv[2]);
  }
  std::cout << "http://" << host << ':' << port << "/embed\n" << std::flush;
  return server.listen_after_bind() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "kbay-embed: error: " << error.what() << '\n';
  return 1;
}
