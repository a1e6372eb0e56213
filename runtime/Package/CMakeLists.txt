# librlx, and the files by which CMake and pkg-config find it.
include(CMakePackageConfigHelpers)

file(STRINGS ../include/rlx/rlx.h definition REGEX "define RLX_API_VERSION")
string(REGEX MATCH "[0-9]+" apiVersion "${definition}")

add_library(RlxShared SHARED $<TARGET_OBJECTS:RlxApi> $<TARGET_OBJECTS:RlxInspect>)
target_link_libraries(RlxShared PRIVATE RlxInspect)
target_include_directories(RlxShared INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/runtime/include>)
set_target_properties(RlxShared PROPERTIES
  OUTPUT_NAME rlx EXPORT_NAME rlx SOVERSION ${apiVersion}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
# It exports only the C API. It is never unloaded, because it installs a SIGBUS handler.
if(APPLE)
  target_link_options(RlxShared PRIVATE LINKER:-dead_strip LINKER:-exported_symbol,_rlx_*)
else()
  target_link_options(RlxShared PRIVATE LINKER:--no-undefined LINKER:-z,nodelete
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/Exports.map)
endif()

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME runtime)
set(cmakeDirectory ${CMAKE_INSTALL_LIBDIR}/cmake/rlx)
set(pkgconfigDirectory ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(TARGETS RlxShared EXPORT rlx INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ../include/rlx TYPE INCLUDE)
install(EXPORT rlx NAMESPACE rlx:: FILE rlxConfig.cmake DESTINATION ${cmakeDirectory})
write_basic_package_version_file(rlxConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/rlxConfigVersion.cmake DESTINATION ${cmakeDirectory})

# Its paths are relative to itself, so that an installation can move.
file(RELATIVE_PATH toHeaders ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(rlx.pc.in rlx.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/rlx.pc DESTINATION ${pkgconfigDirectory})
