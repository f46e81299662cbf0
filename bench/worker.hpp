// A benchmark worker. Each library runs in its own process, so that thread pools do not interfere.
// run.py sends a JSON line with either a job to prepare or a number of seconds to time it for.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <functional>
#include <iostream>
#include <nlohmann/json.hpp>
#include <numeric>

namespace bench {

using Shape = std::vector<std::int64_t>;
using Call = std::function<void()>;

/// Every worker gets the same kind of memory, with the same data.
struct Array {
  Shape shape;
  std::string dtype;
  bool transposed;  ///< its last two axes are swapped in memory
  bool constant;
  std::size_t bytes;
  std::shared_ptr<void> memory;

  explicit Array(const nlohmann::json& form)
      : shape(form["shape"].get<Shape>()),
        dtype(form["dtype"]),
        transposed(form.value("transposed", false)),
        constant(form.value("constant", false)),
        bytes(dtype == "bool" ? 1 : std::stoul(dtype.substr(dtype.size() - 2)) / 8) {
    constexpr std::size_t kHugePage = 2 << 20;
    for (const std::int64_t size : shape) bytes *= size;
    const std::size_t padded = (bytes + kHugePage - 1) / kHugePage * kHugePage;
    memory.reset(std::aligned_alloc(kHugePage, padded), std::free);
    if (bytes >= kHugePage) madvise(memory.get(), padded, MADV_HUGEPAGE);
  }
  [[nodiscard]] Shape strides() const {
    Shape result(shape.size(), 1);
    for (std::size_t axis = shape.size(); axis-- > 1;)
      result[axis - 1] = result[axis] * shape[axis];
    if (transposed) std::tie(result.end()[-2], result.back()) = std::pair(1, shape.end()[-2]);
    return result;
  }
  [[nodiscard]] char* data() const { return static_cast<char*>(memory.get()); }
  [[nodiscard]] float* floats() const { return static_cast<float*>(memory.get()); }
};

struct Job {
  std::string op;
  std::string text;
  std::string variant;
  std::string folder;
  int threads;
  std::vector<Array> inputs;
  Array output;
};

inline Job read_job(const nlohmann::json& request) {
  Job job{request["op"],           request["text"],    request["variant"],
          request["folder"],       request["threads"], {},
          Array(request["output"])};
  for (const nlohmann::json& form : request["inputs"]) {
    std::ifstream file(job.folder + "/input" + std::to_string(job.inputs.size()), std::ios::binary);
    const Array& input = job.inputs.emplace_back(form);
    if (!file.read(input.data(), static_cast<std::streamsize>(input.bytes)))
      throw std::runtime_error("cannot read an input");
  }
  return job;
}

using Clock = std::chrono::steady_clock;

inline double since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// The median and the mean time of a call, after a warm-up of a quarter of the time.
inline nlohmann::json time_call(const Call& call, double budget) {
  std::int64_t warm_calls = 0;
  const Clock::time_point warming = Clock::now();
  for (; warm_calls == 0 || since(warming) < budget / 4; ++warm_calls) call();
  const auto batch = static_cast<int>(1 + 1e-4 * static_cast<double>(warm_calls) / since(warming));
  std::vector<double> samples;
  for (const Clock::time_point start = Clock::now(); samples.empty() || since(start) < budget;) {
    const Clock::time_point begun = Clock::now();
    for (int i = 0; i < batch; ++i) call();
    samples.push_back(since(begun) / batch);
  }
  std::sort(samples.begin(), samples.end());
  return {
      {"median", samples[samples.size() / 2]},
      {"mean", std::reduce(samples.begin(), samples.end()) / static_cast<double>(samples.size())}};
}

/// `prepare` throws for a job that it cannot do. The call that it returns fills the job's output.
inline int serve(const std::function<Call(const Job&)>& prepare) try {
  std::unique_ptr<Job> job;
  Call call;
  for (std::string line; std::getline(std::cin, line);) {
    nlohmann::json reply = nlohmann::json::object();
    try {
      const auto request = nlohmann::json::parse(line);
      if (request.contains("seconds")) {
        reply = time_call(call, request["seconds"]);
      } else if (!request.empty()) {
        call = {};
        job = std::make_unique<Job>(read_job(request));
        const Clock::time_point start = Clock::now();
        call = prepare(*job);
        reply["planning"] = since(start);
        call();
        std::ofstream(job->folder + "/output", std::ios::binary)
            .write(job->output.data(), static_cast<std::streamsize>(job->output.bytes));
      }
    } catch (const std::exception& error) {
      reply["error"] = error.what();
    }
    std::cout << reply << '\n' << std::flush;
  }
  return 0;
} catch (...) {
  return 1;
}

}  // namespace bench
