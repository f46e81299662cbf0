if(TARGET kbay::kbay)
  return()
endif()
include(${CMAKE_CURRENT_LIST_DIR}/kbay-targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/Libstdcxx.cmake)

get_filename_component(kbay_libstdcxx_dir ${CMAKE_CURRENT_LIST_DIR}/../../kbay/libstdcxx ABSOLUTE)
kbay_prefer_newer_libstdcxx(kbay::kbay ${kbay_libstdcxx_dir} "LINKER:-rpath,${kbay_libstdcxx_dir}")
unset(kbay_libstdcxx_dir)
