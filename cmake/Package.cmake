include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/kbay)
install(TARGETS kbay EXPORT kbay-targets)
install(DIRECTORY runtime/include/kbay TYPE INCLUDE)
install(EXPORT kbay-targets NAMESPACE kbay:: DESTINATION ${package_dir})
foreach(folder deps libstdcxx)
  install(DIRECTORY ${KBAY_LIB_DIR}/kbay/${folder} DESTINATION ${CMAKE_INSTALL_LIBDIR}/kbay
    USE_SOURCE_PERMISSIONS OPTIONAL)
endforeach()

write_basic_package_version_file(kbay-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/kbay-config.cmake cmake/Libstdcxx.cmake
  ${PROJECT_BINARY_DIR}/kbay-config-version.cmake DESTINATION ${package_dir})
install(FILES LICENSE TYPE DOC)
