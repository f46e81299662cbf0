cmake_minimum_required(VERSION 3.24)
project(kbay VERSION 0.1.0 DESCRIPTION "A kernel runtime with backends as plugins" LANGUAGES C CXX)

include(CMakeDependentOption)
include(GNUInstallDirs)

option(KBAY_BUILD_TOOLS "Build the kbay command and the demo" ${PROJECT_IS_TOP_LEVEL})
cmake_dependent_option(KBAY_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL} KBAY_BUILD_TOOLS OFF)
option(KBAY_WITH_ONEDNN "Build the oneDNN engines if oneDNN is found" ON)
option(KBAY_WARNINGS_AS_ERRORS "Fail on any compiler warning" OFF)
cmake_dependent_option(KBAY_FETCH_DEPS "Install pinned dependencies if any is missing" ON "NOT PROJECT_IS_TOP_LEVEL" OFF)
set(KBAY_DEPS_PREFIX "" CACHE PATH "A prefix made by scripts/deps.py; its libraries are installed with ours")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)

add_subdirectory(runtime)
add_subdirectory(plugins/sdk)
add_subdirectory(backends/reference)
add_subdirectory(backends/cpu)
if(KBAY_BUILD_TOOLS)
  add_subdirectory(tools/kbay)
  add_subdirectory(examples)
endif()
if(KBAY_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

include(cmake/Package.cmake)
