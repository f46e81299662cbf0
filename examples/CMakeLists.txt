kbay_add_program(kbay-demo demo.cpp)

if(KBAY_HAS_ONNX)
  kbay_add_program(kbay-embed embedding_service.cpp)
  target_include_directories(kbay-embed SYSTEM PRIVATE ${KBAY_HTTPLIB_INCLUDE})
  target_link_libraries(kbay-embed PRIVATE kbay::onnx nlohmann_json::nlohmann_json Threads::Threads)
  # The time goes into the runtime, and the HTTP library is slow to compile at higher optimization.
  target_compile_options(kbay-embed PRIVATE -O0)
endif()

# The networks are a library because the benchmarks run them too.
add_library(kbay_networks STATIC EXCLUDE_FROM_ALL common/files.cpp common/network.cpp gpt2/model.cpp gpt2/modules.cpp
  resnet/model.cpp)
kbay_configure(kbay_networks)
kbay_unite(kbay_networks)
target_include_directories(kbay_networks PUBLIC .)
target_link_libraries(kbay_networks PUBLIC kbay::kbay nlohmann_json::nlohmann_json)

find_package(CLI11 REQUIRED)
find_package(libjpeg-turbo 3 CONFIG QUIET)
find_package(PCRE2 CONFIG QUIET COMPONENTS 8BIT)
find_library(KBAY_EXIF_LIBRARY exif)
find_path(KBAY_EXIF_INCLUDE libexif/exif-data.h)
find_library(KBAY_PNG_LIBRARY png16)
find_path(KBAY_PNG_INCLUDE png.h)

function(kbay_add_example target)
  kbay_add_program(${target} ${ARGN})
  target_link_libraries(${target} PRIVATE kbay_networks CLI11::CLI11)
  # The main file only parses flags, and CLI11 is slow to compile at higher optimization.
  set_source_files_properties(${ARGV1} PROPERTIES COMPILE_OPTIONS -O1)
endfunction()

if(PCRE2_FOUND)
  add_library(kbay_text STATIC EXCLUDE_FROM_ALL text/added_tokens.cpp text/pattern.cpp text/sampler.cpp text/tokenizer.cpp)
  kbay_configure(kbay_text)
  kbay_unite(kbay_text)
  target_link_libraries(kbay_text PUBLIC kbay_networks PRIVATE PCRE2::8BIT)
  kbay_add_example(kbay-gpt2 gpt2/main.cpp gpt2/commands.cpp gpt2/saved_model.cpp gpt2/train.cpp)
  kbay_add_example(kbay-llama llama/main.cpp llama/checkpoint.cpp llama/gguf.cpp llama/model.cpp llama/session.cpp)
  target_link_libraries(kbay-gpt2 PRIVATE kbay_text)
  target_link_libraries(kbay-llama PRIVATE kbay_text)
else()
  message(STATUS "kbay: no PCRE2, so no kbay-gpt2 and no kbay-llama")
endif()

if(libjpeg-turbo_FOUND AND KBAY_EXIF_LIBRARY AND KBAY_EXIF_INCLUDE AND KBAY_PNG_LIBRARY AND KBAY_PNG_INCLUDE)
  kbay_add_example(kbay-resnet resnet/main.cpp resnet/image.cpp resnet/preprocess.cpp)
  target_include_directories(kbay-resnet SYSTEM PRIVATE ${KBAY_EXIF_INCLUDE} ${KBAY_PNG_INCLUDE})
  target_link_libraries(kbay-resnet PRIVATE libjpeg-turbo::turbojpeg ${KBAY_EXIF_LIBRARY} ${KBAY_PNG_LIBRARY})
else()
  message(STATUS "kbay: libjpeg-turbo, libexif or libpng is missing, so no kbay-resnet")
endif()
