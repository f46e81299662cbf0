cmake_minimum_required(VERSION 3.24)
# For a .cu file. Name other GPUs with -DCMAKE_CUDA_ARCHITECTURES.
set(CMAKE_CUDA_ARCHITECTURES 80 90 CACHE STRING "")
project(@NAME@ LANGUAGES CXX@LANGUAGE@)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

find_package(kbay REQUIRED)
kbay_add_plugin(@NAME@ DEVICE @DEVICE@ SOURCES plugin.cpp @KERNEL@)
# With -march=native, the plugin runs only on processors like the one that builds it.
set_property(SOURCE @KERNEL@ PROPERTY COMPILE_OPTIONS@FLAGS@)
target_link_libraries(@NAME@ PRIVATE m@LINK_FLAGS@)
