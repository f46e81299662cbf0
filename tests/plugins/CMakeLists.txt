add_custom_target(kbay_test_plugins)

# Each plugin gets its own folder, so that a test can load only those it wants.
function(kbay_place_test_plugin target folder file)
  set_target_properties(${target} PROPERTIES PREFIX "" OUTPUT_NAME ${file}
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  add_dependencies(kbay_test_plugins ${target})
endfunction()

kbay_add_module(sim_plugin sim_device.cpp sim_engines.cpp)
target_include_directories(sim_plugin PRIVATE ${PROJECT_SOURCE_DIR}/backends ${PROJECT_SOURCE_DIR}/runtime)
target_link_libraries(sim_plugin PRIVATE kbay_reference_engines Threads::Threads)
kbay_place_test_plugin(sim_plugin sim kbay-sim)

kbay_add_module(spoiler_plugin spoiler.cpp)
target_include_directories(spoiler_plugin PRIVATE ${PROJECT_SOURCE_DIR}/backends)
target_link_libraries(spoiler_plugin PRIVATE kbay_reference_engines)
kbay_place_test_plugin(spoiler_plugin spoiler kbay-cpu-spoiler)

kbay_add_module(arena_plugin arena.cpp)
target_include_directories(arena_plugin PRIVATE ${PROJECT_SOURCE_DIR}/backends)
target_link_libraries(arena_plugin PRIVATE kbay_reference_engines)
kbay_place_test_plugin(arena_plugin arena kbay-arena)

kbay_add_module(bare_plugin bare.cpp)
kbay_place_test_plugin(bare_plugin bare kbay-cpu)

# These export all their symbols, as a carelessly built plugin would.
foreach(kind good twin wrong cycle unbuildable no_entry short_table newer_abi missing_symbol other_device
    missing_library newer_revision newer_note taken_name dead_on_arrival overrun scribble crash hang fickle
    shared_scratch credulous idle empty_run)
  add_library(relu_${kind} MODULE relu.c)
  kbay_configure(relu_${kind})
  set_target_properties(relu_${kind} PROPERTIES C_VISIBILITY_PRESET default)
  target_link_libraries(relu_${kind} PRIVATE kbay_sdk)
  string(TOUPPER ${kind} macro)
  target_compile_definitions(relu_${kind} PRIVATE KIND_${macro} NAME="${kind}")
  kbay_place_test_plugin(relu_${kind} ${kind} kbay-cpu-${kind})
endforeach()

# This library is present at link time, but on no path that the loader searches.
add_library(absent SHARED absent.c)
target_link_libraries(relu_missing_library PRIVATE absent)
set_target_properties(relu_missing_library PROPERTIES SKIP_BUILD_RPATH ON)

kbay_add_module(sloppy_plugin sloppy.cpp)
kbay_place_test_plugin(sloppy_plugin sloppy kbay-sloppy)
target_include_directories(sloppy_plugin PRIVATE ${PROJECT_SOURCE_DIR}/tools/kbay)

kbay_add_module(faulty_plugin faulty_matmul.cpp)
kbay_place_test_plugin(faulty_plugin faulty kbay-cpu-faulty)

kbay_add_module(markup_plugin markup.cpp)
kbay_place_test_plugin(markup_plugin markup kbay-cpu-markup)

kbay_add_module(folder_plugin folder_job.cpp)
kbay_place_test_plugin(folder_plugin folder kbay-folder-job-ranks)
target_include_directories(folder_plugin PRIVATE ..)
