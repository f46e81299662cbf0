kbay_add_program(bench-kbay kbay.cpp)
target_link_libraries(bench-kbay PRIVATE nlohmann_json::nlohmann_json)
set_target_properties(bench-kbay PROPERTIES EXCLUDE_FROM_ALL ON RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/peers)
