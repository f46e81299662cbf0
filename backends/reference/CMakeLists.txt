add_library(kbay_reference_engines OBJECT
  arrays.cpp attention.cpp defined.cpp engines.cpp image.cpp pointwise.cpp sequence.cpp structured.cpp)
kbay_configure(kbay_reference_engines)
target_link_libraries(kbay_reference_engines PUBLIC kbay_sdk PRIVATE Eigen3::Eigen)
target_compile_definitions(kbay_reference_engines PUBLIC KBAY_VERSION="${PROJECT_VERSION}")

# The same engines are built twice: as the `reference` device, and as a fallback on `cpu`.
kbay_add_shipped_plugin(kbay-reference oracle_plugin.cpp)
kbay_add_shipped_plugin(kbay-cpu-reference fallback_plugin.cpp)
target_link_libraries(kbay-reference PRIVATE kbay_reference_engines)
target_link_libraries(kbay-cpu-reference PRIVATE kbay_reference_engines)
