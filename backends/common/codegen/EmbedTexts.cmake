# Generates "texts.hpp" for a target, with each file embedded as the string SPACE::texts::STEM.
function(kbay_embed_texts target space)
  set(texts "")
  foreach(path ${ARGN})
    file(READ ${path} text)
    cmake_path(GET path STEM stem)
    string(APPEND texts "inline constexpr char ${stem}[] = R\"text(${text})text\";\n")
  endforeach()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${target}.texts)
  file(CONFIGURE OUTPUT ${folder}/texts.hpp @ONLY
    CONTENT "#pragma once\nnamespace @space@::texts {\n@texts@}\n")
  target_include_directories(${target} PRIVATE ${folder})
endfunction()
