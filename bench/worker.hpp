// One contestant of the benchmark, in a process of its own so that no two thread pools meet.
// run.py sends a JSON line with a job to prepare, or with a number of seconds to time it for.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <functional>
#include <iostream>
#include <nlohmann/json.hpp>

namespace bench {

using Shape = std::vector<std::int64_t>;
using Call = std::function<void()>;

/// Every contestant gets the same kind of memory, with the same data.
struct Array {
  Shape shape;
  std::size_t bytes;
  std::shared_ptr<void> memory;

  Array(Shape sizes, std::size_t element) : shape(std::move(sizes)), bytes(element) {
    constexpr std::size_t kHugePage = 2 << 20;
    for (const std::int64_t size : shape) bytes *= size;
    const std::size_t padded = (bytes + kHugePage - 1) / kHugePage * kHugePage;
    memory.reset(std::aligned_alloc(kHugePage, padded), std::free);
    if (bytes >= kHugePage) madvise(memory.get(), padded, MADV_HUGEPAGE);
  }
  [[nodiscard]] char* data() const { return static_cast<char*>(memory.get()); }
  [[nodiscard]] float* floats() const { return static_cast<float*>(memory.get()); }
};

struct Job {
  std::string op;
  std::string variant;
  std::string dtype;
  std::string folder;
  bool constant;
  int threads;
  std::vector<Array> inputs;
  Array output;
};

inline Job read_job(const nlohmann::json& request) {
  const std::size_t element = request["dtype"] == "f32" ? 4 : 2;
  Job job{request["op"],
          request["variant"],
          request["dtype"],
          request["folder"],
          request["constant"],
          request["threads"],
          {},
          Array(request["output"].get<Shape>(), element)};
  for (const Shape& shape : request["inputs"].get<std::vector<Shape>>()) {
    std::ifstream file(job.folder + "/input" + std::to_string(job.inputs.size()), std::ios::binary);
    const Array& input = job.inputs.emplace_back(shape, element);
    if (!file.read(input.data(), static_cast<std::streamsize>(input.bytes)))
      throw std::runtime_error("cannot read an input");
  }
  return job;
}

/// The median time of a call, after a warm-up of a quarter of the time.
inline double time_call(const Call& call, double budget) {
  using Clock = std::chrono::steady_clock;
  const auto since = [](Clock::time_point start) {
    return std::chrono::duration<double>(Clock::now() - start).count();
  };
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
  return samples[samples.size() / 2];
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
        reply["seconds"] = time_call(call, request["seconds"]);
      } else {
        call = {};
        job = std::make_unique<Job>(read_job(request));
        call = prepare(*job);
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
