cmake_minimum_required(VERSION 3.24)
project(app LANGUAGES CXX)

if(KBAY_URL)
  include(FetchContent)
  FetchContent_Declare(kbay GIT_REPOSITORY ${KBAY_URL} GIT_TAG main)
  FetchContent_MakeAvailable(kbay)
else()
  find_package(kbay 0.1 REQUIRED)
endif()

add_executable(app app.cpp)
target_link_libraries(app PRIVATE kbay::kbay)

if(TARGET kbay::onnx)
  add_executable(onnx-app onnx_app.cpp)
  target_link_libraries(onnx-app PRIVATE kbay::onnx)
endif()
