add_subdirectory(plugins)

add_library(kbay_test_support OBJECT support/journal.cpp support/main.cpp support/support.cpp)
kbay_configure(kbay_test_support)
target_include_directories(kbay_test_support PUBLIC .)
target_link_libraries(kbay_test_support PUBLIC kbay_trials doctest::doctest Threads::Threads ${CMAKE_DL_LIBS})

# With Clang 22, doctest would name its functions by line number, which collides in a unity build.
target_compile_definitions(kbay_test_support PUBLIC $<$<CXX_COMPILER_ID:Clang>:DOCTEST_COUNTER=__COUNTER__>)
# The tests run briefly, so more optimization would cost more build time than it saves.
target_compile_options(kbay_test_support PUBLIC -O1)

function(kbay_add_test_program target)
  kbay_add_program(${target} ${ARGN})
  target_link_libraries(${target} PRIVATE kbay_test_support)
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_dependencies(${target} kbay_test_plugins)
endfunction()

function(kbay_add_test name)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 3600
    ENVIRONMENT_MODIFICATION KBAY_CACHE_DIR=set:${PROJECT_BINARY_DIR}/tests/cache)
endfunction()

# `make test` skips the tests labelled `slow`. `make test-all` skips their subsets, labelled
# `sample`.
function(kbay_add_labelled_test label name)
  kbay_add_test(${name} ${ARGN})
  set_tests_properties(${name} PROPERTIES LABELS ${label})
endfunction()

function(kbay_skip_test name)
  kbay_add_test(${name} sh -c "exit 77")
endfunction()

add_library(kbay_parity OBJECT parity/harness.cpp)
kbay_configure(kbay_parity)
target_link_libraries(kbay_parity PRIVATE kbay_test_support)

kbay_add_test_program(parity-tests
  parity/bf16_units.cpp parity/int8.cpp parity/quantized.cpp parity/layers.cpp parity/networks.cpp parity/parity.cpp parity/sizes.cpp parity/special_values.cpp
  parity/training.cpp parity/values.cpp $<TARGET_OBJECTS:kbay_parity>)
target_link_libraries(parity-tests PRIVATE kbay_networks)
if(rapidcheck_FOUND)
  target_sources(parity-tests PRIVATE parity/random_graphs.cpp parity/random_rewrites.cpp)
  target_link_libraries(parity-tests PRIVATE rapidcheck)
else()
  kbay_skip_test(random_graphs)
endif()
# parity.others covers the other backends and oneDNN. cpu runs below, once per instruction set.
kbay_add_test(parity.others parity-tests --source-file-exclude=*sizes.cpp --test-case-exclude=cpu/*)
set_tests_properties(parity.others PROPERTIES ENVIRONMENT KBAY_TEST_BACKEND=-cpu)
get_directory_property(isas DIRECTORY ${PROJECT_SOURCE_DIR}/backends/cpu DEFINITION isas)
set(sweep kbay-cli conform --rounds 1 --timeout 600)
kbay_add_labelled_test(sample sweep.cpu ${sweep} cpu --only sweep- --every 23)
foreach(isa ${isas})
  kbay_add_labelled_test(slow sweep.cpu.${isa} ${sweep} cpu)
  set_tests_properties(sweep.cpu.${isa} PROPERTIES ENVIRONMENT KBAY_CPU_ISA=${isa}
    SKIP_REGULAR_EXPRESSION "is not an instruction set of this processor")
  kbay_add_test(parity.${isa} parity-tests --test-case-exclude=*oneDNN*
    $<$<BOOL:${CMAKE_CROSSCOMPILING}>:--test-suite-exclude=heavy>)
  set_tests_properties(parity.${isa} PROPERTIES ENVIRONMENT "KBAY_CPU_ISA=${isa};KBAY_TEST_BACKEND=cpu")
endforeach()

# The kernels for AMX and AVX512-BF16, on software models of their instructions.
foreach(unit amx-model avx512-model)
  kbay_add_labelled_test(slow sweep.cpu.${unit} ${sweep} cpu --only bf16)
  set_tests_properties(sweep.cpu.${unit} PROPERTIES ENVIRONMENT KBAY_CPU_BF16_UNIT=${unit})
endforeach()

kbay_add_test_program(unit-tests
  unit/check.cpp unit/constants.cpp unit/decompositions.cpp unit/defined_ops.cpp unit/device.cpp unit/evaluate.cpp
  unit/function.cpp unit/graph.cpp unit/host.cpp
  unit/io.cpp unit/layer_errors.cpp unit/loader.cpp unit/loss_scaler.cpp unit/packing.cpp
  unit/passes.cpp unit/plan.cpp unit/state.cpp unit/tensor.cpp unit/text.cpp support/heap.cpp $<TARGET_OBJECTS:kbay_parity>
  ${PROJECT_SOURCE_DIR}/runtime/host/resources.cpp)
kbay_precompile(unit-tests <filesystem> <sstream> <doctest/doctest.h>)
target_include_directories(unit-tests PRIVATE ${PROJECT_SOURCE_DIR}/runtime)
target_link_libraries(unit-tests PRIVATE kbay::sdk dlpack::dlpack Eigen3::Eigen)
kbay_add_test(unit unit-tests)
if(NOT dnnl_FOUND)
  kbay_skip_test(onednn)
else()
  target_sources(parity-tests PRIVATE parity/onednn.cpp)
  kbay_add_labelled_test(sample sweep.onednn ${sweep} $<TARGET_FILE:kbay-cpu-onednn> --only sweep- --every 3)
  # ONEDNN_MAX_CPU_ISA is an upper limit. A CPU that lacks an ISA repeats a lower one, with another
  # seed.
  set(seed 0)
  foreach(isa SSE41 AVX AVX2 AVX2_VNNI_2 AVX512_CORE AVX512_CORE_BF16 DEFAULT)
    math(EXPR seed "${seed} + 1")
    kbay_add_labelled_test(slow sweep.onednn.${isa} ${sweep} $<TARGET_FILE:kbay-cpu-onednn> --seed ${seed})
    set_tests_properties(sweep.onednn.${isa} PROPERTIES ENVIRONMENT ONEDNN_MAX_CPU_ISA=${isa})
  endforeach()
endif()

kbay_add_test_program(tuning-tests
  tuning/cache.cpp tuning/diff.cpp tuning/filters.cpp tuning/race.cpp tuning/saved_plans.cpp $<TARGET_OBJECTS:kbay_parity>)
kbay_add_test(tuning tuning-tests)

kbay_add_test_program(training-tests training/autocast.cpp training/checkpoints.cpp training/gradients.cpp
  training/modules.cpp training/trainer.cpp training/wrapping.cpp)
kbay_precompile(training-tests <filesystem> <sstream> <doctest/doctest.h>)
kbay_add_test(training training-tests)

kbay_add_test_program(ranks-tests ranks/checkpoints.cpp ranks/collectives.cpp ranks/memory.cpp ranks/training.cpp)
target_link_libraries(ranks-tests PRIVATE kbay_networks)

if(TARGET kbay-cpu-mpi-ranks)
  kbay_add_program(strict-mpi ranks/strict_mpi.cpp)
  target_include_directories(strict-mpi SYSTEM PRIVATE ${KBAY_MPI_INCLUDE})
  target_compile_definitions(strict-mpi PRIVATE OMPI_SKIP_MPICXX)
  target_compile_options(strict-mpi PRIVATE -O0)
  target_link_libraries(strict-mpi PRIVATE ${KBAY_MPI_LIBRARY} Threads::Threads)
  set_target_properties(strict-mpi PROPERTIES ENABLE_EXPORTS ON RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endif()

kbay_add_test_program(stress-tests support/heap.cpp stress/memory.cpp stress/writes.cpp)
set_source_files_properties(support/heap.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
kbay_add_test(stress stress-tests)

# `make fuzz` builds it, with Clang.
kbay_add_program(fuzz-parsers fuzz/parsers.cpp)
target_include_directories(fuzz-parsers PRIVATE ${PROJECT_SOURCE_DIR}/runtime)
target_link_options(fuzz-parsers PRIVATE -fsanitize=fuzzer)
set_target_properties(fuzz-parsers PROPERTIES EXCLUDE_FROM_ALL ON RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

kbay_add_test_program(exit-test amx.cpp exit.cpp)
kbay_add_test(exit exit-test)
set_tests_properties(exit PROPERTIES FAIL_REGULAR_EXPRESSION "kbay:")

if(NOT CMAKE_CROSSCOMPILING)
  find_program(KBAY_PYTHON python3 HINTS ${KBAY_DEPS_PREFIX}/../venv/bin)
  set(suites cli explorer package release samples)
  if(TARGET kbay-cpu-mpi-ranks AND KBAY_MPIRUN AND TARGET kbay-gpt2)
    list(APPEND suites ranks)
  else()
    kbay_skip_test(ranks)
  endif()
  set(pytest ${KBAY_PYTHON} -m pytest -q -rs -p no:cacheprovider)
  set(variables KBAY_BUILD=${PROJECT_BINARY_DIR} KBAY_MPIRUN=${KBAY_MPIRUN})
  foreach(suite ${suites})
    kbay_add_test(${suite} ${pytest} -m "not slow" ${CMAKE_CURRENT_SOURCE_DIR}/${suite})
    set_tests_properties(${suite} PROPERTIES ENVIRONMENT "${variables}")
  endforeach()
  list(REMOVE_ITEM suites explorer release)
  foreach(suite ${suites})
    kbay_add_labelled_test(slow ${suite}.slow ${pytest} -m slow ${CMAKE_CURRENT_SOURCE_DIR}/${suite})
    set_tests_properties(${suite}.slow PROPERTIES ENVIRONMENT "${variables}")
  endforeach()
endif()

# The GPU simulator compiles kernels with ASan, whose runtime has to be preloaded.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libasan.so
  OUTPUT_VARIABLE asan OUTPUT_STRIP_TRAILING_WHITESPACE)

if(KBAY_HAS_ONNX)
  add_subdirectory(onnx)
else()
  kbay_skip_test(onnx)
endif()

if(KBAY_HAS_CUDA)
  add_subdirectory(cuda)
else()
  kbay_skip_test(cuda)
endif()
