add_library(kbay_sdk INTERFACE)
add_library(kbay::sdk ALIAS kbay_sdk)
set_target_properties(kbay_sdk PROPERTIES EXPORT_NAME sdk)
target_include_directories(kbay_sdk INTERFACE
  "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include;${PROJECT_SOURCE_DIR}/backends/common;${PROJECT_SOURCE_DIR}/runtime/include>"
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
