// A stub profiler that records each thread's NVTX ranges.
#include <nvtx3/nvToolsExt.h>

#include <string>
#include <utility>

namespace {

thread_local std::string ranges;

int push(const char* name) {
  ranges.append("[").append(name);
  return 0;
}

int pop() {
  ranges += ']';
  return 0;
}

}  // namespace

extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t table_of) {
  const auto* callbacks =
      static_cast<const NvtxExportTableCallbacks*>(table_of(NVTX_ETID_CALLBACKS));
  NvtxFunctionTable functions = nullptr;
  unsigned count = 0;
  callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &functions, &count);
  *functions[NVTX_CBID_CORE_RangePushA] = reinterpret_cast<NvtxFunctionPointer>(push);
  *functions[NVTX_CBID_CORE_RangePop] = reinterpret_cast<NvtxFunctionPointer>(pop);
  return 1;
}

extern "C" const char* kbay_model_take_ranges() {
  thread_local std::string taken;
  taken = std::exchange(ranges, "");
  return taken.c_str();
}
