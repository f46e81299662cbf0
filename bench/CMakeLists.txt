kbay_add_program(bench-kbay kbay.cpp)
target_link_libraries(bench-kbay PRIVATE nlohmann_json::nlohmann_json)
set_target_properties(bench-kbay PROPERTIES EXCLUDE_FROM_ALL ON RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/peers)

add_library(bench-gpu MODULE gpu/binding.cpp)
kbay_configure(bench-gpu)
target_link_libraries(bench-gpu PRIVATE kbay_networks)

kbay_add_program(bench-tuning tuning.cpp)
set_target_properties(bench-tuning PROPERTIES EXCLUDE_FROM_ALL ON RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

kbay_add_program(bench-serving serving.cpp)
set_target_properties(bench-serving PROPERTIES EXCLUDE_FROM_ALL ON RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

kbay_add_program(bench-networks networks.cpp)
target_link_libraries(bench-networks PRIVATE kbay_networks)
set_target_properties(bench-networks PROPERTIES EXCLUDE_FROM_ALL ON RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

kbay_add_program(bench-sharding sharding.cpp)
target_link_libraries(bench-sharding PRIVATE kbay_networks)
set_target_properties(bench-sharding PROPERTIES EXCLUDE_FROM_ALL ON RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

if(KBAY_HAS_ONNX)
  kbay_add_program(bench-models models.cpp)
  target_link_libraries(bench-models PRIVATE kbay::onnx nlohmann_json::nlohmann_json)
  set_target_properties(bench-models PROPERTIES EXCLUDE_FROM_ALL ON RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
endif()
