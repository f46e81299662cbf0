kbay_add_program(onnx-runner runner.cpp)
kbay_add_test_program(onnx-tests api.cpp)
# tests/package builds this against an install. Here it only gets the flags that the linter needs.
add_library(onnx-app OBJECT EXCLUDE_FROM_ALL ../package/app/onnx_app.cpp)
foreach(program onnx-app onnx-runner onnx-tests fuzz-parsers)
  target_link_libraries(${program} PRIVATE kbay::onnx)
endforeach()
target_compile_definitions(fuzz-parsers PRIVATE KBAY_HAS_ONNX)
set_target_properties(onnx-runner PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

list(APPEND variables KBAY_DEPS=${KBAY_DEPS_PREFIX}/..)
kbay_add_test(onnx ${pytest} ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(onnx PROPERTIES ENVIRONMENT "${variables}")

if(KBAY_HAS_CUDA)
  kbay_add_labelled_test(slow onnx.simulator ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/test_operators.py
    ${CMAKE_CURRENT_SOURCE_DIR}/test_control_flow.py -k "not constant_inputs and not table")
  set_property(TEST onnx.simulator PROPERTY ENVIRONMENT ${variables} KBAY_TEST_BACKEND=cuda
    KBAY_TEST_PRELOAD=${asan}:$<TARGET_FILE:cuda-simulator> ASAN_OPTIONS=detect_leaks=0
    KBAY_SIMULATOR_FOLDER=${CMAKE_CURRENT_BINARY_DIR}/simulator)
endif()
