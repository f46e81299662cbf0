# A separate library, because the tests use it to compile kernels for several GPU architectures.
add_library(kbay_cuda_compiler STATIC compiler.cpp cubin_cache.cpp)
kbay_configure(kbay_cuda_compiler)
kbay_embed_texts(kbay_cuda_compiler kbay::cuda kernels/dialect.cuh kernels/ptx.cuh)
target_include_directories(kbay_cuda_compiler PUBLIC .)
target_include_directories(kbay_cuda_compiler SYSTEM PRIVATE ${KBAY_XXHASH_INCLUDE})
target_link_libraries(kbay_cuda_compiler PUBLIC kbay_codegen CUDA::nvrtc)

kbay_add_shipped_plugin(kbay-cuda
  batching.cpp device.cpp function.cpp gpu.cpp inspect.cpp plugin.cpp ranges.cpp replay.cpp transfer.cpp unscale_engine.cpp
  cublaslt/engine.cpp cublaslt/kernel.cpp cublaslt/lowering.cpp
  cudnn/attention.cpp cudnn/heads.cpp cudnn/masking.cpp cudnn/norm.cpp
  cudnn/convolution.cpp cudnn/engine.cpp cudnn/frontend.cpp cudnn/fusion.cpp cudnn/matmul.cpp)
kbay_precompile(kbay-cuda)
kbay_embed_texts(kbay-cuda  kbay::cuda kernels/attention_guard.inc kernels/batch.inc kernels/unscale.inc)
target_compile_definitions(kbay-cuda PRIVATE KBAY_VERSION="${PROJECT_VERSION}")
# The time is spent on the GPU, and more optimization would double the build time.
target_compile_options(kbay-cuda PRIVATE -O1)
target_include_directories(kbay-cuda SYSTEM PRIVATE ${KBAY_CUDNN_FRONTEND_INCLUDE})
target_link_libraries(kbay-cuda PRIVATE kbay_cuda_compiler CUDA::cudart CUDA::cublasLt kbay_cudnn ${CMAKE_DL_LIBS})
target_link_options(kbay-cuda PRIVATE LINKER:--as-needed LINKER:--no-undefined)
# LD_LIBRARY_PATH still comes first, for a host that keeps NVIDIA's libraries elsewhere.
cmake_path(GET KBAY_CUDNN_LIBRARY PARENT_PATH cudnn_folder)
set_property(TARGET kbay-cuda APPEND PROPERTY INSTALL_RPATH ${KBAY_CUDA_LIBRARY_DIR} ${cudnn_folder})
