add_library(kbay SHARED
  base/abi.cpp base/digest.cpp base/dtype.cpp base/file.cpp base/fork.cpp base/layout.cpp base/message.cpp
  graph/autocast.cpp graph/call_function.cpp graph/expression_parser.cpp graph/folding.cpp graph/gradient.cpp graph/graph.cpp graph/lexer.cpp graph/op.cpp
  graph/abi_graph.cpp graph/error_context.cpp graph/defined_ops.cpp graph/parse.cpp graph/print.cpp graph/promotion.cpp
  graph/ops/assemble.cpp graph/ops/attention_blocks.cpp
  graph/ops/creation.cpp graph/ops/gather.cpp graph/ops/pointwise_shorthand.cpp graph/ops/rearrange.cpp
  graph/ops/sorting.cpp graph/ops/statistics.cpp graph/ops/einsum.cpp graph/ops/fourier.cpp graph/ops/index_nd.cpp
  graph/ops/quantization.cpp graph/ops/recurrent.cpp graph/ops/resampling.cpp graph/ops/spatial.cpp
  graph/ops/adapted.cpp graph/ops/row_gradients.cpp graph/ops/training.cpp
  graph/ops/attention.cpp graph/ops/collectives.cpp graph/ops/convolution.cpp graph/ops/index.cpp graph/ops/matrix.cpp
  graph/ops/normalize.cpp graph/ops/pooling.cpp graph/ops/window.cpp
  graph/ops/pointwise.cpp graph/ops/reduce.cpp graph/ops/standardize.cpp graph/ops/state.cpp graph/ops/view.cpp
  graph/passes/algebra.cpp graph/passes/causal_mask.cpp graph/passes/fold_constants.cpp graph/passes/half_weights.cpp
  graph/passes/int8_products.cpp graph/passes/quantized_weights.cpp graph/ops/blocks.cpp
  graph/passes/match_activations.cpp graph/passes/match_attention.cpp graph/passes/match_norms.cpp
  graph/passes/match_softmax.cpp graph/passes/merge_duplicates.cpp graph/passes/passes.cpp graph/passes/rewriter.cpp
  graph/passes/keep_attention_statistics.cpp graph/passes/match_group_norm.cpp graph/passes/share_tables.cpp graph/passes/sink_views.cpp
  host/cache.cpp host/host.cpp host/log.cpp host/memory.cpp host/resources.cpp host/thread_pool.cpp
  loader/absent.cpp loader/backend.cpp loader/device.cpp loader/errata.cpp loader/plugin.cpp loader/runtime.cpp
  loader/job.cpp loader/ranks.cpp
  tensor/dlpack.cpp tensor/evaluate.cpp tensor/random.cpp tensor/tensor.cpp tensor/transfer.cpp
  plan/bindings.cpp plan/pending_step.cpp plan/batching.cpp plan/captures.cpp plan/choice.cpp plan/engines.cpp plan/derived.cpp plan/execution.cpp plan/faults.cpp plan/filter.cpp
  plan/fallback.cpp plan/function.cpp plan/host_lane.cpp plan/lanes.cpp plan/memory_layout.cpp plan/named.cpp plan/offer.cpp plan/plan.cpp plan/profile.cpp
  plan/packing.cpp plan/region.cpp plan/replay.cpp plan/standalone.cpp plan/steps.cpp plan/traversal.cpp plan/work_graph.cpp
  check/check.cpp check/compare.cpp check/diff.cpp check/oracle.cpp check/step_checker.cpp check/sample.cpp
  check/declines.cpp check/graph_checker.cpp check/guarded_tensor.cpp check/reference_op.cpp check/stepper.cpp
  explore/cost.cpp explore/drawing.cpp explore/engine_report.cpp explore/inspection.cpp explore/step_pattern.cpp explore/variants.cpp
  tune/subgraph.cpp tune/entry.cpp tune/listing.cpp tune/planning.cpp tune/race.cpp tune/saved_plan.cpp
  tune/validation.cpp tune/timing.cpp tune/stored.cpp tune/scratch_tensors.cpp tune/tuner.cpp
  io/elements.cpp io/gguf.cpp io/io.cpp io/mapped_file.cpp io/npy.cpp io/safetensors.cpp
  train/checkpoint.cpp train/batch_uploader.cpp train/layers.cpp train/loss_scaler.cpp train/module.cpp
  train/optimizer.cpp train/scale_rule.cpp train/step.cpp train/trainer.cpp
  train/partition.cpp train/passes.cpp train/recipe.cpp train/shard.cpp train/state.cpp train/unit_table.cpp train/wrap.cpp)
add_library(kbay::kbay ALIAS kbay)
kbay_configure(kbay)
kbay_unite(kbay)
kbay_precompile(kbay <chrono> <deque> <set> <unordered_set>)

if(KBAY_SANITIZE MATCHES address AND CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  target_compile_options(kbay PRIVATE -fsanitize=fuzzer-no-link)
endif()
target_compile_features(kbay PUBLIC cxx_std_20)
target_include_directories(kbay
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE .)
target_include_directories(kbay SYSTEM PRIVATE ${KBAY_XXHASH_INCLUDE})
set_source_files_properties(loader/runtime.cpp PROPERTIES COMPILE_DEFINITIONS KBAY_VERSION="${PROJECT_VERSION}")
target_link_libraries(kbay PRIVATE dlpack::dlpack nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
if(miniz_FOUND)
  target_sources(kbay PRIVATE io/npz.cpp)
  target_link_libraries(kbay PRIVATE $<BUILD_INTERFACE:miniz::miniz>)
else()
  target_sources(kbay PRIVATE io/npz_absent.cpp)
endif()

target_link_options(kbay PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/libkbay.map
  LINKER:-Bsymbolic-functions LINKER:-z,nodelete)
set_target_properties(kbay PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0.${PROJECT_VERSION_MINOR}
  LIBRARY_OUTPUT_DIRECTORY ${KBAY_LIB_DIR} BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN/kbay/deps)

include(${PROJECT_SOURCE_DIR}/cmake/Libstdcxx.cmake)
kbay_prefer_newer_libstdcxx(kbay ${KBAY_LIB_DIR}/kbay/libstdcxx
  "$<BUILD_INTERFACE:$<$<NOT:$<BOOL:$<TARGET_PROPERTY:KBAY_RELOCATABLE>>>:LINKER:-rpath$<COMMA>${KBAY_LIB_DIR}/kbay/libstdcxx>>")
