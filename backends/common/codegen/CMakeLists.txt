include(EmbedTexts.cmake)
find_path(KBAY_FMT_INCLUDE fmt/format.h REQUIRED)

add_library(kbay_codegen STATIC EXCLUDE_FROM_ALL
  assemble.cpp chain.cpp formulas.cpp index.cpp loops.cpp map.cpp matmul.cpp pointwise.cpp pool.cpp
  reduction.cpp rows.cpp scan.cpp slots.cpp sort.cpp thin_matmul.cpp)
set_target_properties(kbay_codegen PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
target_compile_features(kbay_codegen PUBLIC cxx_std_20)
target_precompile_headers(kbay_codegen PRIVATE <algorithm> <map> <memory> <vector> <fmt/format.h>)
kbay_embed_texts(kbay_codegen kbay::codegen
  kernels/axes.inc kernels/common.inc kernels/index.inc kernels/map.inc kernels/matmul.inc kernels/pool.inc
  kernels/reduce.inc kernels/row.inc kernels/rows.inc
  kernels/row_gradients.inc kernels/row_statistics.inc kernels/scan.inc kernels/scatter.inc kernels/sort.inc
  kernels/thin_matmul.inc)
# runtime/ is on the include path for the table of pointwise ops.
target_include_directories(kbay_codegen PUBLIC .. PRIVATE ../../../runtime)
target_include_directories(kbay_codegen SYSTEM PUBLIC ${KBAY_FMT_INCLUDE})
target_compile_definitions(kbay_codegen PUBLIC FMT_HEADER_ONLY)
target_link_libraries(kbay_codegen PUBLIC kbay::sdk)
# Code generation runs once per step and is fast next to compiling the kernel, so -O1 is enough.
target_compile_options(kbay_codegen PRIVATE -O1)
