cmake_minimum_required(VERSION 3.24)
project(opencl LANGUAGES CXX)

find_package(kbay REQUIRED)
find_package(OpenCL REQUIRED)
find_path(CLBLAST_INCLUDE clblast.h REQUIRED)
find_library(CLBLAST_LIBRARY clblast REQUIRED)
add_subdirectory(../../../backends/common/codegen codegen)

kbay_add_plugin(opencl DEVICE opencl SOURCES clblast.cpp device.cpp generated.cpp plugin.cpp)
kbay_embed_texts(opencl kbay::opencl dialect.cl)
target_compile_definitions(opencl PRIVATE CL_TARGET_OPENCL_VERSION=120)
target_include_directories(opencl SYSTEM PRIVATE ${CLBLAST_INCLUDE})
target_link_libraries(opencl PRIVATE kbay_codegen OpenCL::OpenCL ${CLBLAST_LIBRARY})
