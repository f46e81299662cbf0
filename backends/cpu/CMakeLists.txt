# simd/ is compiled once for each instruction set.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(isas neon)
  set(neon_flags -Wno-psabi)
else()
  set(isas baseline avx2 avx512)
  set(avx2_flags -mavx2 -mfma -mf16c)
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512cd -mavx512dq -mavx512bw -mavx512vl -mprefer-vector-width=512
    # GCC 12 warns about its own AVX-512 intrinsics.
    -Wno-uninitialized $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
endif()

kbay_add_shipped_plugin(kbay-cpu
  affine_chain.cpp group_norm_engine.cpp index_add.cpp pool_gradient_engine.cpp row_blocks.cpp row_chain_engine.cpp slices.cpp
  int8_gemm_engine.cpp quantized_engine.cpp short_softmax.cpp weighted_select.cpp
  bf16/bf16_gemm.cpp units/models.cpp bf16/tile_multiplier.cpp units/unit.cpp
  assemble_engine.cpp attention_engine.cpp conv_engine.cpp conv_gradient_engine.cpp depthwise_engine.cpp patches.cpp
  gemm.cpp gemm_blocks.cpp gemm_engine.cpp gemm_method.cpp index_engine.cpp
  integer_matmul_engine.cpp isa.cpp loops.cpp plugin.cpp pointwise_engine.cpp pool_engine.cpp program.cpp
  rows_engine.cpp tiled_loop.cpp unscale_engine.cpp winograd_engine.cpp
  program_compiler.cpp attention_gradient_engine.cpp row_gradient_engine.cpp scan_engine.cpp sort_engine.cpp)
kbay_precompile(kbay-cpu)
target_include_directories(kbay-cpu PRIVATE . ${PROJECT_SOURCE_DIR}/runtime)
target_compile_definitions(kbay-cpu PRIVATE KBAY_VERSION="${PROJECT_VERSION}")

# The linker keeps one copy of each inline function, and an AVX-512 copy would crash an older CPU.
# So the higher instruction sets share no inline functions with other objects. tests/package checks
# this.
foreach(isa ${isas})
  add_library(kbay_cpu_${isa} OBJECT
    simd/affine.cpp simd/blocks.cpp simd/depthwise.cpp simd/direct.cpp simd/dot.cpp simd/elementary.cpp simd/fold.cpp simd/groups.cpp
    simd/map.cpp simd/mix.cpp simd/norms.cpp simd/move.cpp simd/multiply.cpp simd/pairs.cpp
    simd/pool.cpp simd/rows.cpp simd/table.cpp simd/widened.cpp simd/winograd.cpp)
  kbay_configure(kbay_cpu_${isa})
  target_include_directories(kbay_cpu_${isa} PRIVATE . ${PROJECT_SOURCE_DIR}/runtime)
  target_compile_definitions(kbay_cpu_${isa} PRIVATE KBAY_ISA=${isa})
  target_compile_options(kbay_cpu_${isa} PRIVATE ${${isa}_flags} ${KBAY_KERNEL_OPTIMIZATION} -fopenmp-simd -fno-math-errno -fno-trapping-math)
  target_link_libraries(kbay_cpu_${isa} PRIVATE kbay_sdk xsimd)
  target_link_libraries(kbay-cpu PRIVATE kbay_cpu_${isa})
endforeach()

if(avx512 IN_LIST isas)
  target_sources(kbay-cpu PRIVATE units/amx.cpp)
  target_sources(kbay_cpu_avx512 PRIVATE units/avx512_bf16.cpp units/avx512_vnni.cpp)
  set_source_files_properties(units/avx512_bf16.cpp PROPERTIES COMPILE_OPTIONS -mavx512bf16)
  set_source_files_properties(units/avx512_vnni.cpp PROPERTIES COMPILE_OPTIONS -mavx512vnni)
else()
  target_sources(kbay_cpu_neon PRIVATE units/neon_dot.cpp)
  set_source_files_properties(units/neon_dot.cpp PROPERTIES COMPILE_OPTIONS -march=armv8.2-a+dotprod)
endif()

# A separate plugin, so that the cpu backend still works in a process where oneDNN cannot load.
if(dnnl_FOUND)
  kbay_add_shipped_plugin(kbay-cpu-onednn
    onednn/convolution.cpp onednn/domain.cpp onednn/eltwise.cpp onednn/matmul.cpp onednn/plugin.cpp onednn/primitive.cpp)
  target_link_libraries(kbay-cpu-onednn PRIVATE DNNL::dnnl)
  target_compile_definitions(kbay-cpu-onednn PRIVATE KBAY_VERSION="${PROJECT_VERSION}")
endif()
