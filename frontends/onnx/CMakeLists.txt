# upb is protobuf's small C runtime. It is linked statically and hidden, so an application may have
# any version of protobuf.
set(schema_folder ${CMAKE_CURRENT_BINARY_DIR}/schema)
set(schema ${schema_folder}/onnx-ml.upb.c ${schema_folder}/onnx-ml.upb_minitable.c)
cmake_path(GET KBAY_PROTOC PARENT_PATH protoc_folder)
file(MAKE_DIRECTORY ${schema_folder})
# Generated while configuring, so that the linter finds the headers without a build.
if(${KBAY_ONNX_SCHEMA}/onnx-ml.proto IS_NEWER_THAN ${schema_folder}/onnx-ml.upb.h)
  execute_process(COMMAND_ERROR_IS_FATAL ANY
    COMMAND ${KBAY_PROTOC} --plugin=${protoc_folder}/protoc-gen-upb --plugin=${protoc_folder}/protoc-gen-upb_minitable
      --upb_out=${schema_folder} --upb_minitable_out=${schema_folder} -I${KBAY_ONNX_SCHEMA} onnx-ml.proto)
endif()

add_library(kbay_onnx SHARED
  element_type.cpp interpreter.cpp model.cpp model_reader.cpp node.cpp node_order.cpp op.cpp
  parsed_model.cpp program.cpp tensor_reader.cpp tracer.cpp
  ops/attention.cpp ops/creation.cpp ops/host.cpp ops/host_tensors.cpp ops/indexing.cpp ops/loop.cpp ops/matrix.cpp
  ops/microsoft.cpp ops/nbits.cpp ops/normalization.cpp ops/pointwise.cpp ops/quantization.cpp ops/recurrent.cpp
  ops/reduction.cpp ops/resampling.cpp ops/shape.cpp ops/window.cpp ${schema})
add_library(kbay::onnx ALIAS kbay_onnx)
kbay_configure(kbay_onnx)
kbay_unite(kbay_onnx)
set_source_files_properties(${schema} PROPERTIES COMPILE_OPTIONS -w SKIP_UNITY_BUILD_INCLUSION ON)
# The time goes into the runtime, so more optimization would only slow the build.
target_compile_options(kbay_onnx PRIVATE -O1)
if(KBAY_SANITIZE MATCHES address AND CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  target_compile_options(kbay_onnx PRIVATE -fsanitize=fuzzer-no-link)
endif()
target_compile_definitions(kbay_onnx PRIVATE FMT_HEADER_ONLY)
target_include_directories(kbay_onnx PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> PRIVATE .)
target_include_directories(kbay_onnx SYSTEM PRIVATE ${schema_folder} ${KBAY_UPB_INCLUDE} ${KBAY_FMT_INCLUDE})
target_link_libraries(kbay_onnx PUBLIC kbay::kbay PRIVATE ${KBAY_UPB_LIBRARY} ${KBAY_UTF8_LIBRARY} Threads::Threads)
target_link_options(kbay_onnx PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/libkbay.map)
set_target_properties(kbay_onnx PROPERTIES OUTPUT_NAME kbay-onnx EXPORT_NAME onnx VERSION ${PROJECT_VERSION}
  SOVERSION 0.${PROJECT_VERSION_MINOR} LIBRARY_OUTPUT_DIRECTORY ${KBAY_LIB_DIR} BUILD_WITH_INSTALL_RPATH ON KBAY_RELOCATABLE ON
  INSTALL_RPATH $ORIGIN)
install(TARGETS kbay_onnx EXPORT kbay-targets)
install(DIRECTORY include/kbay TYPE INCLUDE)
