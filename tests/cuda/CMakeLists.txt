add_subdirectory(simulator)

kbay_add_test_program(cuda-tests engines.cpp guest.cpp tuning.cpp $<TARGET_OBJECTS:kbay_parity>)
target_link_libraries(cuda-tests PRIVATE CUDA::cudart)
kbay_add_test(cuda.gpu cuda-tests)
set_tests_properties(cuda.gpu PROPERTIES ENVIRONMENT "KBAY_TEST_BACKEND=cuda;KBAY_TEST_OPTIONAL=1")

set(folder ${CMAKE_CURRENT_BINARY_DIR}/work)
set(on_simulator ${CMAKE_COMMAND} -E env LD_PRELOAD=${asan}:$<TARGET_FILE:cuda-simulator> 
  ASAN_OPTIONS=detect_leaks=0:malloc_context_size=0:quarantine_size_mb=16:allocator_release_to_os_interval_ms=-1
  NVTX_INJECTION64_PATH=$<TARGET_FILE:cuda-simulator>
  KBAY_SIMULATOR_FOLDER=${folder} KBAY_TEST_BACKEND=cuda KBAY_TEST_SANITIZED=1)
kbay_add_test(cuda.simulator.clear ${CMAKE_COMMAND} -E rm -rf ${folder}/kernels)
set_tests_properties(cuda.simulator.clear PROPERTIES FIXTURES_SETUP no_kernels)
kbay_add_test_program(cuda-compiler-tests compiler.cpp)
target_link_libraries(cuda-compiler-tests PRIVATE kbay_cuda_compiler)

function(kbay_add_simulator_tests label suffix)
  set(parity cuda.simulator.parity${suffix})
  set(plugin cuda.simulator.plugin${suffix})
  kbay_add_labelled_test(${label} ${parity} ${on_simulator} ${ARGN} $<TARGET_FILE:parity-tests> --test-suite-exclude=heavy
    --test-case-exclude=*oneDNN*,cpu/*)
  kbay_add_labelled_test(${label} ${plugin} ${on_simulator} ${ARGN} $<TARGET_FILE:cuda-tests>)
  set_tests_properties(${parity} ${plugin} PROPERTIES FIXTURES_REQUIRED no_kernels FIXTURES_SETUP kernels${suffix})
  # Running after the parity test, the plugin test finds most of its kernels already compiled.
  set_tests_properties(${plugin} PROPERTIES DEPENDS ${parity})
  kbay_add_labelled_test(${label} cuda.compiler${suffix} cuda-compiler-tests)
  set_tests_properties(cuda.compiler${suffix} PROPERTIES FIXTURES_REQUIRED kernels${suffix}
    ENVIRONMENT "KBAY_SIMULATOR_FOLDER=${folder};${ARGN}")
endfunction()
kbay_add_simulator_tests(sample "" KBAY_TEST_GRAPHS=4 KBAY_TEST_EVERY=7)
kbay_add_simulator_tests(slow .all KBAY_TEST_GRAPHS=20)

kbay_add_test_program(cuda-count-tests counts.cpp)
target_link_libraries(cuda-count-tests PRIVATE kbay_networks CUDA::cudart CUDA::cublasLt)
kbay_add_test(cuda.counts ${CMAKE_COMMAND} -E env LD_PRELOAD=$<TARGET_FILE:cuda-simulator> KBAY_SIMULATOR_DRY_RUN=1
  KBAY_SIMULATOR_FOLDER=${folder} KBAY_TEST_BACKEND=cuda $<TARGET_FILE:cuda-count-tests>)
set_tests_properties(cuda.counts PROPERTIES FIXTURES_REQUIRED no_kernels FIXTURES_SETUP "kernels;kernels.all")

# The simulator needs over ten minutes for the kit's many runs of a large pooling gradient.
kbay_add_labelled_test(slow sweep.cuda ${on_simulator} $<TARGET_FILE:kbay-cli> conform cuda --only sweep- --rounds 1 --every 11
  --timeout 2400)
# Run after the compiler test, which would otherwise compile the sweep's kernels too.
set_tests_properties(sweep.cuda PROPERTIES FIXTURES_REQUIRED no_kernels DEPENDS cuda.compiler.all TIMEOUT 7200)

if(TARGET kbay-cuda-nccl-ranks)
  kbay_add_test(cuda.simulator.nccl ${PROJECT_SOURCE_DIR}/tests/ranks/launch.sh 2 ${on_simulator} $<TARGET_FILE:ranks-tests>
    --test-suite=brief)
  set_tests_properties(cuda.simulator.nccl PROPERTIES FIXTURES_REQUIRED no_kernels DEPENDS cuda.simulator.parity)
else()
  kbay_skip_test(cuda.simulator.nccl)
endif()

kbay_add_test(bundle.pack ${CMAKE_COMMAND} --build ${PROJECT_BINARY_DIR} --target gpu-bundle)
kbay_add_test(bundle ${KBAY_PYTHON} -m pytest -q -rs -p no:cacheprovider ${PROJECT_SOURCE_DIR}/tests/bundle)
set_tests_properties(bundle.pack PROPERTIES FIXTURES_SETUP archive)
set_tests_properties(bundle PROPERTIES FIXTURES_REQUIRED "archive;no_kernels")
set_property(TEST bundle PROPERTY ENVIRONMENT KBAY_BUILD=${PROJECT_BINARY_DIR} CUDA_HOME=${KBAY_CUDA_LIBRARY_DIR}/..
  KBAY_SIMULATOR_PRELOAD=${asan}:$<TARGET_FILE:cuda-simulator> KBAY_SIMULATOR_FOLDER=${folder}/bundle)
