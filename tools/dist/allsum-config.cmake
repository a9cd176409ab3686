# Defines allsum::shared and allsum::static.
if(TARGET allsum::shared)
  return()
endif()

get_filename_component(_allsum_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

add_library(allsum::shared SHARED IMPORTED)
set_target_properties(allsum::shared PROPERTIES
  IMPORTED_LOCATION "${_allsum_prefix}/lib/liballsum.so.0"
  IMPORTED_SONAME liballsum.so.0
  INTERFACE_INCLUDE_DIRECTORIES "${_allsum_prefix}/include")

# By its soname, libnuma needs no development package.
add_library(allsum::static STATIC IMPORTED)
set_target_properties(allsum::static PROPERTIES
  IMPORTED_LOCATION "${_allsum_prefix}/lib/liballsum.a"
  INTERFACE_INCLUDE_DIRECTORIES "${_allsum_prefix}/include"
  INTERFACE_LINK_LIBRARIES "-l:libnuma.so.1;-ldl;-pthread")

unset(_allsum_prefix)
