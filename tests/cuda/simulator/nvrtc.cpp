// A simulated cubin is the kernel's source, with its includes resolved.
#include <nvrtc.h>

#include <cstring>
#include <map>
#include <string>

#include "host_kernels.hpp"

namespace {

std::string& text_of(nvrtcProgram program) { return *reinterpret_cast<std::string*>(program); }

std::string resolved(std::string text, const std::map<std::string, std::string>& headers) {
  for (const auto& [name, header] : headers) {
    const std::string directive = "#include \"" + name + "\"\n";
    if (const std::size_t at = text.find(directive); at != std::string::npos)
      text.replace(at, directive.size(), resolved(header, headers));
  }
  return text;
}

}  // namespace

// Version 0.0 keeps simulated cubins from sharing cache entries with real ones.
nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = *minor = 0;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* text, const char*, int count,
                               const char* const* contents, const char* const* names) {
  std::map<std::string, std::string> headers;
  for (int i = 0; i < count; ++i) headers[names[i]] = contents[i];
  headers.at("ptx.cuh") = "";
  headers.at("common.inc") += simulator::kEndOfPrelude;
  *program = reinterpret_cast<nvrtcProgram>(new std::string(resolved(text, headers)));
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  delete &text_of(*program);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram, int, const char* const*) { return NVRTC_SUCCESS; }

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram, size_t* size) {
  *size = 1;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram, char* log) {
  *log = '\0';
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  *size = text_of(program).size() + 1;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) {
  std::strcpy(cubin, text_of(program).c_str());
  return NVRTC_SUCCESS;
}
