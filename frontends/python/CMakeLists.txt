# The wheel: the extension module, and an install of Kernelbay in the package's folder.
cmake_minimum_required(VERSION 3.24)
project(kbay_python LANGUAGES CXX)

set(KBAY_PREFIX "" CACHE PATH "An install to put into the wheel. Without one, Kernelbay is built here.")
set(KBAY_DEPS "${PROJECT_BINARY_DIR}/deps" CACHE PATH "A folder for scripts/deps.py")
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_program(PATCHELF patchelf REQUIRED)
cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)

if(NOT KBAY_PREFIX)
  # pip's isolated build has a PYTHONPATH that would hide the packages of the set-up's own environment.
  execute_process(COMMAND_ERROR_IS_FATAL ANY
    COMMAND ${CMAKE_COMMAND} -E env --unset=PYTHONPATH ${Python_EXECUTABLE} ${root}/scripts/deps.py ${KBAY_DEPS} libraries)
  set(KBAY_PREFIX ${PROJECT_BINARY_DIR}/prefix)
  set(tree ${PROJECT_BINARY_DIR}/runtime)
  execute_process(COMMAND_ERROR_IS_FATAL ANY
    COMMAND ${CMAKE_COMMAND} -S ${root} -B ${tree} -G ${CMAKE_GENERATOR} -DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM}
      -DKBAY_DEPS_PREFIX=${KBAY_DEPS}/libraries -DKBAY_BUILD_TESTS=OFF -DCMAKE_INSTALL_LIBDIR=lib)
  cmake_host_system_information(RESULT cores QUERY NUMBER_OF_LOGICAL_CORES)
  execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND ${CMAKE_COMMAND} --build ${tree} --target kbay-cli --parallel ${cores})
  execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND ${CMAKE_COMMAND} --install ${tree} --prefix ${KBAY_PREFIX})
endif()
find_package(kbay REQUIRED PATHS ${KBAY_PREFIX} NO_DEFAULT_PATH)
find_package(dlpack REQUIRED HINTS ${KBAY_DEPS}/libraries)

nanobind_add_module(_core NB_SUPPRESS_WARNINGS NOMINSIZE binding/arrays.cpp binding/graphs.cpp binding/memory_pool.cpp
  binding/module.cpp binding/openmp.cpp binding/plans.cpp binding/runner.cpp binding/weights.cpp)
target_compile_features(_core PRIVATE cxx_std_20)
target_compile_options(_core PRIVATE -Wall -Wextra -O2)
target_link_libraries(_core PRIVATE kbay::onnx dlpack::dlpack ${CMAKE_DL_LIBS})
# The process decides on its libstdc++, so the one that kbay::kbay would add is of no use.
set_property(TARGET kbay::kbay PROPERTY INTERFACE_LINK_OPTIONS)
# With DT_RPATH, the interpreter's own path is searched too. A conda Python then gives us its newer libstdc++, and
# not the system's, which its PyTorch could not use.
target_link_options(_core PRIVATE LINKER:--disable-new-dtags)
set_target_properties(_core PROPERTIES UNITY_BUILD ON CXX_SCAN_FOR_MODULES OFF INSTALL_RPATH $ORIGIN/lib)
install(TARGETS _core DESTINATION kbay)

# A wheel has no symbolic links, so each name that is needed is a copy.
function(install_copies destination)
  foreach(path ${ARGN})
    file(REAL_PATH ${path} real)
    cmake_path(GET path FILENAME name)
    install(PROGRAMS ${real} DESTINATION kbay/${destination} RENAME ${name})
  endforeach()
endfunction()
function(install_patched destination path)
  install_copies(${destination} ${path})
  cmake_path(GET path FILENAME name)
  list(JOIN ARGN "]] [[" arguments)
  install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY
    COMMAND [[${PATCHELF}]] [[${arguments}]] \"\${CMAKE_INSTALL_PREFIX}/kbay/${destination}/${name}\")")
endfunction()

set(lib ${KBAY_PREFIX}/lib)
file(GLOB libraries ${lib}/libkbay*.so.${kbay_VERSION_MAJOR}.${kbay_VERSION_MINOR}*)
file(GLOB plugins ${lib}/kbay/kbay-*.so)
list(FILTER plugins EXCLUDE REGEX "(-ranks|kbay-cuda)\\.so$")
file(GLOB miniz ${lib}/kbay/deps/libminiz.so.?)
install_copies(bin ${KBAY_PREFIX}/bin/kbay)
install_copies(lib ${libraries})
install_copies(lib/kbay ${plugins})
install_copies(lib/kbay/deps ${miniz})
install(DIRECTORY ${KBAY_PREFIX}/include DESTINATION kbay)
install(DIRECTORY ${lib}/cmake DESTINATION kbay/lib)

if(EXISTS ${lib}/kbay/kbay-cuda.so)
  # NVIDIA's own wheels, which PyTorch installs, are searched after the toolkit.
  set(folders cu13 cudnn cublas cuda_nvrtc cuda_runtime)
  list(TRANSFORM folders REPLACE ".+" "$ORIGIN/../../../nvidia/\\0/lib")
  list(JOIN folders : folders)
  install_patched(lib/kbay ${lib}/kbay/kbay-cuda.so --add-rpath ${folders})
endif()

# conda-forge's oneDNN asks libstdc++ for one function that only GCC 14's has. It is pointed at a small library that
# has that function, declares the same symbol versions, and leaves all else to the process's own libstdc++.
file(GLOB onednn ${lib}/kbay/deps/libdnnl.so.?)
if(onednn)
  file(STRINGS ${onednn} versions REGEX "^(CXXABI|GLIBCXX)_[0-9.]+$" LIMIT_INPUT 8000000)
  list(REMOVE_DUPLICATES versions)
  list(REMOVE_ITEM versions CXXABI_1.3.15)
  list(JOIN versions " {};\n" versions)
  file(CONFIGURE OUTPUT cxxabi.map CONTENT "${versions} {};\nCXXABI_1.3.15 { global: __cxa_call_terminate; local: *; };\n")
  add_library(kbay-cxxabi SHARED cxxabi.cpp)
  target_link_options(kbay-cxxabi PRIVATE LINKER:--version-script=${PROJECT_BINARY_DIR}/cxxabi.map)
  install(TARGETS kbay-cxxabi DESTINATION kbay/lib/kbay/deps)
  install_patched(lib/kbay/deps ${onednn} --replace-needed libstdc++.so.6 libkbay-cxxabi.so --set-rpath $ORIGIN)
endif()
