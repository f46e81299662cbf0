# The target gpu-bundle: all that scripts/check_gpu.py needs on another host, but NVIDIA's libraries.
set(stage ${PROJECT_BINARY_DIR}/bundle/kbay-gpu)
set_target_properties(parity-tests cuda-tests ranks-tests bench-gpu PROPERTIES KBAY_RELOCATABLE ON
  BUILD_RPATH ${KBAY_LIB_DIR}/kbay/libstdcxx INSTALL_RPATH "$ORIGIN/../lib;$ORIGIN/../lib/kbay/libstdcxx")
set(only_there COMPONENT gpu-bundle EXCLUDE_FROM_ALL)
install(TARGETS parity-tests cuda-tests ranks-tests DESTINATION tests ${only_there})
install(PROGRAMS tests/ranks/launch.sh DESTINATION tests ${only_there})
install(FILES tests/pytorch/test_device.py DESTINATION tests ${only_there})
install(TARGETS folder_plugin DESTINATION tests/plugins/folder ${only_there})
if(rapidcheck_FOUND)
  install(FILES $<TARGET_FILE:rapidcheck> DESTINATION lib ${only_there})
endif()
install(TARGETS sim_plugin DESTINATION tests/plugins/sim ${only_there})
install(TARGETS bench-gpu DESTINATION bench ${only_there})
install(FILES bench/gpu/gpu.py bench/gpu/gpu_kernels.py bench/gpu/gpu_networks.py bench/gpu/gpu_timing.py DESTINATION bench ${only_there})
install(PROGRAMS scripts/check_gpu.py DESTINATION . ${only_there})
file(WRITE ${PROJECT_BINARY_DIR}/cuda-version "${CUDAToolkit_VERSION_MAJOR}\n")
install(FILES scripts/gpu_stages.py ${PROJECT_BINARY_DIR}/cuda-version DESTINATION . ${only_there})

add_custom_target(gpu-bundle
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${stage}
  COMMAND ${CMAKE_COMMAND} --install ${PROJECT_BINARY_DIR} --prefix ${stage} --strip > /dev/null
  COMMAND ${CMAKE_COMMAND} --install ${PROJECT_BINARY_DIR} --prefix ${stage} --strip --component gpu-bundle > /dev/null
  COMMAND ${CMAKE_COMMAND} -DWHEELS=${PROJECT_BINARY_DIR}/dist -DVERSION=${PROJECT_VERSION} -DBUNDLE=${stage}
    -P ${CMAKE_CURRENT_LIST_DIR}/UnpackWheels.cmake
  # oneDNN would be most of the archive, and cpu does without it.
  COMMAND tar --create --gzip --file ${PROJECT_BINARY_DIR}/kbay-gpu.tar.gz --directory ${stage}/..
    --exclude=*dnnl* --exclude=*onednn* --exclude=*-mpi-* --exclude=include --exclude=cmake --exclude=pkgconfig --owner=0 --group=0 kbay-gpu
  COMMENT "Writing ${PROJECT_BINARY_DIR}/kbay-gpu.tar.gz"
  VERBATIM)
add_dependencies(gpu-bundle kbay-cli parity-tests cuda-tests ranks-tests bench-gpu)
