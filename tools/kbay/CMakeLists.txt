find_package(CLI11 REQUIRED)
find_path(KBAY_HTTPLIB_INCLUDE httplib.h REQUIRED)

# The parity table, which the tests share.
add_library(kbay_trials STATIC conform/cases.cpp
  conform/cases/basic.cpp conform/cases/fusion.cpp conform/cases/layer.cpp conform/cases/product.cpp conform/guard_pages.cpp conform/trial.cpp)
kbay_configure(kbay_trials)
kbay_unite(kbay_trials)
target_include_directories(kbay_trials PUBLIC . ${PROJECT_SOURCE_DIR}/runtime)
target_link_libraries(kbay_trials PUBLIC kbay::kbay Threads::Threads)
target_compile_options(kbay_trials PRIVATE -O1)

# Never built here. It gives the linter the templates' flags.
add_library(kbay_templates OBJECT EXCLUDE_FROM_ALL templates/kernel.cpp templates/primitives.cpp templates/wrapper.cpp)
kbay_configure(kbay_templates)
target_link_libraries(kbay_templates PRIVATE kbay::sdk)

kbay_add_program(kbay-cli
  backends.cpp bench.cpp cache.cpp child.cpp diff.cpp input_files.cpp main.cpp plugin_project.cpp print.cpp program.cpp run.cpp
  sizes.cpp workload.cpp
  conform/command.cpp conform/device_items.cpp conform/graph_items.cpp conform/kit.cpp conform/op_items.cpp
  conform/draw.cpp conform/families.cpp conform/primitives.cpp conform/report.cpp conform/resizable.cpp conform/shrink.cpp
  conform/sweep.cpp conform/workers.cpp
  explore/advise.cpp explore/disassembly.cpp explore/exploration.cpp explore/job.cpp explore/listing.cpp explore/peak_loops.cpp
  explore/roofline.cpp explore/roofs.cpp explore/sampler.cpp explore/server.cpp explore/step_advice.cpp explore/step_table.cpp
  explore/views.cpp
  try/command.cpp try/compiler.cpp try/emit_plugin.cpp try/kernel_check.cpp try/kernel_graph.cpp try/kernel_race.cpp
  try/loaded_kernel.cpp try/trial.cpp try/views.cpp)
if(KBAY_HAS_ONNX)
  target_sources(kbay-cli PRIVATE model.cpp)
  target_link_libraries(kbay-cli PRIVATE kbay::onnx)
else()
  target_sources(kbay-cli PRIVATE model_absent.cpp)
endif()
set(kernels ${PROJECT_SOURCE_DIR}/examples/kernels)
kbay_embed_texts(kbay-cli kbay::cli templates/device.hpp templates/kernel.cpp templates/primitives.cpp templates/project.cmake
  ${kernels}/matmul_1_naive.c ${kernels}/matmul_2_loop_order.c ${kernels}/matmul_3_register_tiles.c
  ${kernels}/matmul_4_packing.c ${kernels}/matmul_naive.cu
  templates/match.hpp templates/wrapper.cpp templates/wrapper_project.cmake
  explore/page/app.js explore/page/code.js explore/page/difference.js explore/page/drawing.js explore/page/editor.js
  explore/page/examples.js explore/page/kernel_pane.js explore/page/page.html explore/page/panes.js explore/page/profile.js
  explore/page/session.js explore/page/style.css)
target_include_directories(kbay-cli SYSTEM PRIVATE ${KBAY_HTTPLIB_INCLUDE})
# This file measures the CPU's peak rates, so it needs optimization and FMA.
set_source_files_properties(explore/peak_loops.cpp PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=fast" SKIP_PRECOMPILE_HEADERS ON)
kbay_precompile(kbay-cli <filesystem> <set> <nlohmann/json.hpp>)
target_include_directories(kbay-cli PRIVATE ${PROJECT_SOURCE_DIR}/runtime)
target_link_libraries(kbay-cli PRIVATE kbay_trials CLI11::CLI11 nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
# -O1 is enough: the hot code is in the runtime, and the command-line parser is slow to compile.
target_compile_options(kbay-cli PRIVATE -O1)
set_target_properties(kbay-cli PROPERTIES OUTPUT_NAME kbay KBAY_RELOCATABLE ON BUILD_WITH_INSTALL_RPATH ON
  INSTALL_RPATH "$ORIGIN/../lib;$ORIGIN/../lib/kbay/libstdcxx;$ORIGIN/${KBAY_BIN_TO_LIB};$ORIGIN/${KBAY_BIN_TO_LIB}/kbay/libstdcxx")
install(TARGETS kbay-cli)

# kbay looks for nvdisasm beside itself too. Many CUDA installs lack it, so `make` fetches one.
find_program(KBAY_NVDISASM nvdisasm HINTS ${KBAY_DEPS_PREFIX}/../nvdisasm/bin)
if(KBAY_NVDISASM)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  file(CREATE_LINK ${KBAY_NVDISASM} ${PROJECT_BINARY_DIR}/bin/nvdisasm SYMBOLIC)
endif()
