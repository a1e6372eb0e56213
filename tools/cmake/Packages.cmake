# `cpack` makes a .deb and a tarball of each: rlx is the runtime, rlxc the compiler.
set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_PACKAGE_CONTACT "The rlxc developers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Ahead-of-time compiled models")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_ARCHIVE_COMPONENT_INSTALL ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SECTION science)

# The further arguments are the Debian packages whose code is compiled into it.
function(rlx_package component name description)
  set(directory ${CMAKE_INSTALL_DATADIR}/doc/${name})
  if(SKBUILD)
    set(directory ${SKBUILD_METADATA_DIR}/licenses)
  else()
    install(FILES LICENSE DESTINATION ${directory} RENAME copyright COMPONENT ${component})
  endif()
  foreach(package ${ARGN})
    install(FILES /usr/share/doc/${package}/copyright DESTINATION ${directory}
            RENAME ${package}.copyright COMPONENT ${component} OPTIONAL)
  endforeach()
  foreach(notice LICENSE NOTICE)
    install(FILES ${XGRAMMAR_DIRECTORY}/${notice} DESTINATION ${directory}
            RENAME xgrammar.${notice} COMPONENT ${component})
  endforeach()
  install(FILES ${PROJECT_BINARY_DIR}/picojson.copyright DESTINATION ${directory}
          COMPONENT ${component})
  string(TOUPPER ${component} key)
  set(CPACK_COMPONENTS_ALL ${CPACK_COMPONENTS_ALL} ${component} PARENT_SCOPE)
  set(CPACK_DEBIAN_${key}_PACKAGE_NAME ${name} PARENT_SCOPE)
  set(CPACK_DEBIAN_${key}_DESCRIPTION ${description} PARENT_SCOPE)
  set(CPACK_ARCHIVE_${key}_FILE_NAME
      ${name}-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR} PARENT_SCOPE)
endfunction()

set(compiledIn libboost1.81-dev libbsd-dev libcli11-dev libedit-dev libevent-dev libflatbuffers-dev
    libfmt-dev libmd-dev libncurses-dev libpcre2-dev libspdlog-dev libutf8proc-dev nlohmann-json3-dev)
rlx_package(runtime rlx "Runs and serves the artifacts that rlxc bakes: rlx and librlx."
            ${compiledIn})
if(RLX_COMPILER)
  rlx_package(compiler rlxc "Compiles a model into one file of weights and kernels."
              ${compiledIn} libprotozero-dev libssl-dev llvm-22-dev)
  # For hf:// inputs.
  set(CPACK_DEBIAN_COMPILER_PACKAGE_RECOMMENDS "curl, ca-certificates")
endif()
include(CPack)
