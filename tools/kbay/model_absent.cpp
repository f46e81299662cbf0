#include "model.hpp"

namespace kbay::cli {

Workload model_workload(const Backend&, const Options&, Inputs, InputFiles&) {
  throw Error(ErrorCode::unsupported, "this kbay was built without the ONNX front end");
}

}  // namespace kbay::cli
