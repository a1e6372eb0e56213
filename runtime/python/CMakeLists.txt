# The package with its library, in build/python: a wheel's contents, and what the
# tests import.
file(GLOB sources CONFIGURE_DEPENDS rlx/*.py rlx/py.typed)
set(package ${PROJECT_BINARY_DIR}/python/rlx)
add_custom_command(
  OUTPUT ${package}/librlx.so
  COMMAND ${CMAKE_COMMAND} -E make_directory ${package}
  COMMAND ${CMAKE_COMMAND} -E copy ${sources} ${package}
  COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:RlxShared> ${package}/librlx.so
  DEPENDS RlxShared ${sources})
add_custom_target(RlxPython ALL DEPENDS ${package}/librlx.so)
install(FILES ${sources} ${package}/librlx.so DESTINATION rlx
        COMPONENT python EXCLUDE_FROM_ALL)
