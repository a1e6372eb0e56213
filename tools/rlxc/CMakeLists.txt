if(NOT TARGET RlxImport OR NOT TARGET RlxPipeline)
  return()
endif()

find_package(CLI11 REQUIRED)
set(OPENSSL_USE_STATIC_LIBS ON)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(rlxc ${sources})
target_link_libraries(rlxc PRIVATE
  RlxCommands RlxArtifact RlxImport RlxPipeline OpenSSL::Crypto)
# Compiled for build time, but not at -O0: the libraries use these files' templates.
rlx_optimize(rlxc O1)
install(TARGETS rlxc COMPONENT compiler)

# Where `tools/dev` puts it. For a wheel, pip has installed NVIDIA's package.
set(ptxas ${PROJECT_BINARY_DIR}/libexec/rlxc/ptxas)
if(SKBUILD)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import nvidia.cu13 as p; print(*p.__path__, end='/bin/ptxas')"
    OUTPUT_VARIABLE ptxas COMMAND_ERROR_IS_FATAL ANY)
endif()
cmake_path(SET directory NORMALIZE ${CMAKE_INSTALL_BINDIR}/../libexec/rlxc)
install(PROGRAMS ${ptxas} DESTINATION ${directory} COMPONENT compiler OPTIONAL)
