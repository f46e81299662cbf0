add_library(cuda-simulator-driver SHARED driver.c)
kbay_configure(cuda-simulator-driver)
set_target_properties(cuda-simulator-driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 C_VISIBILITY_PRESET default)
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
  target_link_options(cuda-simulator-driver PRIVATE LINKER:--defsym=${name}=refuse)
endforeach()

add_library(cuda-simulator SHARED accesses.cpp blocks.cpp cublaslt.cpp cudnn.cpp cudnn_interpreter.cpp cudnn_tensors.cpp
  devices.cpp
  host_kernels.cpp intrinsics.cpp launches.cpp machine.cpp memory.cpp nvrtc.cpp nvtx.cpp streams.cpp)
kbay_configure(cuda-simulator)
kbay_precompile(cuda-simulator)
kbay_unite(cuda-simulator)
set_target_properties(cuda-simulator PROPERTIES CXX_VISIBILITY_PRESET default)
target_compile_options(cuda-simulator PRIVATE -O1)
target_compile_definitions(cuda-simulator PRIVATE
  KBAY_HOST_COMPILER="${CMAKE_CXX_COMPILER}" KBAY_SHIM="${CMAKE_CURRENT_SOURCE_DIR}/shim.hpp")
target_include_directories(cuda-simulator PRIVATE ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/runtime/include)
target_link_options(cuda-simulator PRIVATE LINKER:--no-as-needed)
target_link_libraries(cuda-simulator PRIVATE CUDA::cublasLt kbay_cudnn cuda-simulator-driver Threads::Threads ${CMAKE_DL_LIBS})
if(TARGET kbay-cuda-nccl-ranks)
  target_sources(cuda-simulator PRIVATE nccl.cpp)
  target_include_directories(cuda-simulator SYSTEM PRIVATE ${KBAY_NCCL_INCLUDE})
endif()
