# Puts the Python package into the GPU bundle, for each version of Python that WHEELS has a wheel
# for. The package's libraries are the bundle's own.
file(GLOB wheels ${WHEELS}/kbay-${VERSION}-*.whl)
foreach(wheel ${wheels})
  file(ARCHIVE_EXTRACT INPUT ${wheel} DESTINATION ${BUNDLE}/python PATTERNS kbay/*.py kbay/_core.* *.dist-info/*)
  foreach(folder bin lib)
    file(CREATE_LINK ../../${folder} ${BUNDLE}/python/kbay/${folder} SYMBOLIC)
  endforeach()
endforeach()
