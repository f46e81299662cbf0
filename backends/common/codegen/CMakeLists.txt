include(EmbedTexts.cmake)
find_path(KBAY_FMT_INCLUDE fmt/format.h REQUIRED)

add_library(kbay_codegen STATIC EXCLUDE_FROM_ALL
  assemble.cpp attention.cpp blocks.cpp chain.cpp formulas.cpp index.cpp loops.cpp map.cpp matmul.cpp pointwise.cpp pool.cpp
  reduction.cpp row_fusion.cpp row_kernel.cpp row_ops.cpp row_program.cpp rows.cpp scan.cpp slots.cpp sort.cpp thin_matmul.cpp
  transposition.cpp)
set_target_properties(kbay_codegen PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
target_compile_features(kbay_codegen PUBLIC cxx_std_20)
target_precompile_headers(kbay_codegen PRIVATE <algorithm> <map> <memory> <vector> <fmt/format.h>)
kbay_embed_texts(kbay_codegen kbay::codegen
  kernels/attention.inc kernels/attention_operands.inc kernels/attention_query.inc kernels/axes.inc kernels/blocks.inc
  kernels/column_sums.inc kernels/common.inc kernels/index.inc kernels/map.inc kernels/matmul.inc
  kernels/pool.inc kernels/reduce.inc kernels/row_access.inc kernels/row_math.inc kernels/scan.inc kernels/scatter.inc
  kernels/slots.inc kernels/sort.inc kernels/thin_matmul.inc kernels/transposition.inc)
# runtime/ is on the include path for the tables of pointwise ops and of block formats.
target_include_directories(kbay_codegen PUBLIC .. PRIVATE ../../../runtime)
target_include_directories(kbay_codegen SYSTEM PUBLIC ${KBAY_FMT_INCLUDE})
target_compile_definitions(kbay_codegen PUBLIC FMT_HEADER_ONLY)
target_link_libraries(kbay_codegen PUBLIC kbay::sdk)
# Code generation runs once per step and is fast next to compiling the kernel, so -O1 is enough.
target_compile_options(kbay_codegen PRIVATE -O1)
