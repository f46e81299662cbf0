find_package(CLI11 REQUIRED)
find_path(KBAY_HTTPLIB_INCLUDE httplib.h REQUIRED)
find_path(KBAY_CAPSTONE_INCLUDE capstone/capstone.h REQUIRED)
find_library(KBAY_CAPSTONE_LIBRARY NAMES libcapstone.a capstone REQUIRED)

# The parity table, which the tests share.
add_library(kbay_trials STATIC conform/cases.cpp
  conform/cases/basic.cpp conform/cases/fusion.cpp conform/cases/layer.cpp conform/cases/product.cpp conform/guard_pages.cpp conform/trial.cpp)
kbay_configure(kbay_trials)
kbay_unite(kbay_trials)
target_include_directories(kbay_trials PUBLIC . ${PROJECT_SOURCE_DIR}/runtime)
target_link_libraries(kbay_trials PUBLIC kbay::kbay Threads::Threads)
target_compile_options(kbay_trials PRIVATE -O1)

# Never built here. It gives the linter the templates' flags.
add_library(kbay_templates OBJECT EXCLUDE_FROM_ALL templates/kernel.cpp templates/primitives.cpp)
kbay_configure(kbay_templates)
target_link_libraries(kbay_templates PRIVATE kbay::sdk)

kbay_add_program(kbay-cli
  backends.cpp bench.cpp cache.cpp child.cpp diff.cpp input_files.cpp main.cpp new_plugin.cpp print.cpp run.cpp workload.cpp
  conform/command.cpp conform/device_items.cpp conform/graph_items.cpp conform/kit.cpp conform/op_items.cpp
  conform/draw.cpp conform/families.cpp conform/primitives.cpp conform/report.cpp conform/resizable.cpp conform/shrink.cpp
  conform/sweep.cpp conform/workers.cpp
  explore/advise.cpp explore/disassembly.cpp explore/exploration.cpp explore/limits.cpp explore/roofline.cpp
  explore/server.cpp explore/views.cpp)
if(KBAY_HAS_ONNX)
  target_sources(kbay-cli PRIVATE model.cpp)
  target_link_libraries(kbay-cli PRIVATE kbay::onnx)
else()
  target_sources(kbay-cli PRIVATE model_absent.cpp)
endif()
kbay_embed_texts(kbay-cli kbay::cli templates/device.hpp templates/kernel.cpp templates/primitives.cpp templates/project.cmake
  explore/page/code.js explore/page/drawing.js explore/page/editor.js explore/page/page.html explore/page/panes.js
  explore/page/style.css)
target_include_directories(kbay-cli SYSTEM PRIVATE ${KBAY_HTTPLIB_INCLUDE} ${KBAY_CAPSTONE_INCLUDE})
# This file measures the CPU's peak FLOP rate, so it needs optimization and FMA.
set_source_files_properties(explore/limits.cpp PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=fast" SKIP_PRECOMPILE_HEADERS ON)
kbay_precompile(kbay-cli <filesystem> <set> <nlohmann/json.hpp>)
target_include_directories(kbay-cli PRIVATE ${PROJECT_SOURCE_DIR}/runtime)
target_link_libraries(kbay-cli PRIVATE kbay_trials CLI11::CLI11 nlohmann_json::nlohmann_json ${KBAY_CAPSTONE_LIBRARY}
  ${CMAKE_DL_LIBS})
# -O1 is enough: the hot code is in the runtime, and the command-line parser is slow to compile.
target_compile_options(kbay-cli PRIVATE -O1)
set_target_properties(kbay-cli PROPERTIES OUTPUT_NAME kbay KBAY_RELOCATABLE ON BUILD_WITH_INSTALL_RPATH ON
  INSTALL_RPATH "$ORIGIN/../lib;$ORIGIN/../lib/kbay/libstdcxx;$ORIGIN/${KBAY_BIN_TO_LIB};$ORIGIN/${KBAY_BIN_TO_LIB}/kbay/libstdcxx")
install(TARGETS kbay-cli)
