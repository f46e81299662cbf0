add_library(cuda-model-driver SHARED driver.c)
kbay_configure(cuda-model-driver)
set_target_properties(cuda-model-driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 C_VISIBILITY_PRESET default)
# cuDNN looks these symbols up when it loads the driver, but can build plans if they fail.
foreach(name
    cuCtxGetCurrent cuCtxGetDevice cuCtxGetLimit cuCtxPopCurrent cuCtxPushCurrent cuDeviceGet
    cuDeviceGetAttribute cuDeviceGetCount cuDevicePrimaryCtxRelease cuDevicePrimaryCtxReset
    cuDevicePrimaryCtxRetain cuDriverGetVersion cuFuncGetAttribute cuFuncSetAttribute cuGetErrorName
    cuGetErrorString cuInit cuKernelGetAttribute cuKernelSetAttribute cuLaunchCooperativeKernel cuLaunchKernel
    cuLaunchKernelEx cuLibraryLoadFromFile cuLinkAddData cuLinkAddData_v2 cuLinkAddFile_v2 cuLinkComplete
    cuLinkCreate cuLinkCreate_v2 cuLinkDestroy cuMemcpyDtoH_v2 cuModuleGetFunction cuModuleGetGlobal_v2
    cuModuleLoadData cuModuleLoadDataEx cuModuleLoadFatBinary cuModuleUnload
    cuOccupancyMaxActiveBlocksPerMultiprocessor cuOccupancyMaxPotentialClusterSize cuStreamGetCtx
    cuStreamSynchronize cuTensorMapEncodeTiled)
  target_link_options(cuda-model-driver PRIVATE LINKER:--defsym=${name}=refuse)
endforeach()

add_library(cuda-model SHARED blocks.cpp cublaslt.cpp cudnn.cpp cudnn_interpreter.cpp cudnn_tensors.cpp
  devices.cpp
  host_kernels.cpp intrinsics.cpp launches.cpp machine.cpp memory.cpp nvrtc.cpp nvtx.cpp streams.cpp)
kbay_configure(cuda-model)
kbay_precompile(cuda-model)
kbay_unite(cuda-model)
set_target_properties(cuda-model PROPERTIES CXX_VISIBILITY_PRESET default)
target_compile_options(cuda-model PRIVATE -O1)
target_compile_definitions(cuda-model PRIVATE
  KBAY_HOST_COMPILER="${CMAKE_CXX_COMPILER}" KBAY_SHIM="${CMAKE_CURRENT_SOURCE_DIR}/shim.hpp")
target_include_directories(cuda-model PRIVATE ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/runtime/include)
target_link_options(cuda-model PRIVATE LINKER:--no-as-needed)
target_link_libraries(cuda-model PRIVATE CUDA::cublasLt kbay_cudnn cuda-model-driver Threads::Threads ${CMAKE_DL_LIBS})
if(TARGET kbay-cuda-nccl-ranks)
  target_sources(cuda-model PRIVATE nccl.cpp)
  target_include_directories(cuda-model SYSTEM PRIVATE ${KBAY_NCCL_INCLUDE})
endif()
