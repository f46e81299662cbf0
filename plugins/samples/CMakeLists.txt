# The sample plugins together. Each is also a project by itself, for an installed Kernelbay.
cmake_minimum_required(VERSION 3.24)
project(kbay_plugins LANGUAGES C CXX)

set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
add_compile_options(-Wall -Wextra -Wpedantic)

add_subdirectory(silu)
add_subdirectory(blas)
add_subdirectory(rotary)
add_subdirectory(opencl)
