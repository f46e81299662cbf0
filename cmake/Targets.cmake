# The build tree mirrors an install: bin/, lib/libkbay.so, plugins in lib/kbay/, and the libraries
# that they need in lib/kbay/deps/.
set(KBAY_LIB_DIR ${PROJECT_BINARY_DIR}/lib)
file(RELATIVE_PATH KBAY_BIN_TO_LIB ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

foreach(library ${KBAY_BUNDLED})
  file(COPY ${library} DESTINATION ${KBAY_LIB_DIR}/kbay/deps FOLLOW_SYMLINK_CHAIN)
endforeach()
if(KBAY_LIBSTDCXX)
  file(COPY ${KBAY_DEPS_PREFIX}/lib/libstdc++.so.6 ${KBAY_DEPS_PREFIX}/lib/libgcc_s.so.1
    DESTINATION ${KBAY_LIB_DIR}/kbay/libstdcxx FOLLOW_SYMLINK_CHAIN)
endif()

include(${PROJECT_SOURCE_DIR}/cmake/AddPlugin.cmake)
include(${PROJECT_SOURCE_DIR}/backends/common/codegen/EmbedTexts.cmake)

function(kbay_configure target)
  set_target_properties(${target} PROPERTIES
    CXX_STANDARD 20 CXX_EXTENSIONS OFF C_STANDARD 11 POSITION_INDEPENDENT_CODE ON
    C_VISIBILITY_PRESET hidden CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
    COMPILE_WARNING_AS_ERROR ${KBAY_WARNINGS_AS_ERRORS})
  # An application's unoptimized build should not slow the kernels.
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic $<$<CONFIG:>:-O3>
    # GCC 12 sees overlaps that are not there in std::string's operator+.
    $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-restrict>)
endfunction()

# For a target of many files, each of which would spend a second on the standard headers.
function(kbay_precompile target)
  target_precompile_headers(${target} PRIVATE <algorithm> <cmath> <functional> <map> <memory> <mutex> <optional>
    <span> <string> <unordered_map> <variant> <vector> ${ARGN})
endfunction()

# Compiles the target's files of one folder together, which shortens a clean build and lint. Their
# private names then have to differ.
function(kbay_unite target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source ${sources})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME folder)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP in_${folder})
  endforeach()
endfunction()

# A program in bin/ that links libkbay.
function(kbay_add_program target)
  add_executable(${target} ${ARGN})
  kbay_configure(${target})
  kbay_unite(${target})
  target_link_libraries(${target} PRIVATE kbay::kbay)
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endfunction()

# A plugin, whose file is named after the target. It exports one symbol.
function(kbay_add_module target)
  add_library(${target} MODULE ${ARGN})
  kbay_configure(${target})
  target_link_libraries(${target} PRIVATE kbay_sdk)
  target_link_options(${target} PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/plugin.map)
  set_target_properties(${target} PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${KBAY_LIB_DIR}/kbay
    BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN/deps)
endfunction()

function(kbay_add_shipped_plugin target)
  kbay_add_module(${target} ${ARGN})
  install(TARGETS ${target} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/kbay)
  add_dependencies(kbay ${target})
endfunction()
