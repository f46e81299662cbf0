add_library(kbay_sdk INTERFACE)
target_include_directories(kbay_sdk INTERFACE include ${PROJECT_SOURCE_DIR}/runtime/include)
