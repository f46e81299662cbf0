cmake_minimum_required(VERSION 3.24)
project(blas LANGUAGES CXX)

find_package(kbay REQUIRED)
find_path(OPENBLAS_INCLUDE cblas.h PATH_SUFFIXES openblas REQUIRED)
find_library(OPENBLAS_LIBRARY openblas REQUIRED)

kbay_add_plugin(blas DEVICE cpu SOURCES blas.cpp)
target_include_directories(blas SYSTEM PRIVATE ${OPENBLAS_INCLUDE})
target_link_libraries(blas PRIVATE ${OPENBLAS_LIBRARY})
