# emulator/arm/rlx is rlx with a CPU device whose kernels run under qemu-user.
# Its objects come before the libraries, so the linker leaves out CpuDevice.cpp.
if(NOT RLX_PROGRAMS OR NOT LINUX OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 OR NOT RLX_CLANG)
  return()
endif()
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulator/arm)

# It uses no library, so it needs no cross toolchain.
set(guest ${CMAKE_CURRENT_BINARY_DIR}/guest)
set(guestOptions --target=aarch64-linux-gnu -ffreestanding -fno-exceptions)
add_custom_command(
  OUTPUT ${guest}
  COMMAND ${RLX_CLANG} ${guestOptions} -std=c++23 -O2 -I${PROJECT_SOURCE_DIR} -MD -MF ${guest}.d
          -nostdlib -static -fuse-ld=lld -Wl,--entry=serveJobs
          ${CMAKE_CURRENT_SOURCE_DIR}/Guest.cpp -o ${guest}
  DEPFILE ${guest}.d)
add_custom_target(RlxArmGuest DEPENDS ${guest})
# Only so that the lint has a command for the file.
add_library(RlxArmGuestLint OBJECT EXCLUDE_FROM_ALL Guest.cpp)
target_compile_options(RlxArmGuestLint PRIVATE ${guestOptions})

add_executable(RlxArmEmulator Device.cpp ${PROJECT_SOURCE_DIR}/tools/rlx/Main.cpp)
set_target_properties(RlxArmEmulator PROPERTIES OUTPUT_NAME rlx)
target_compile_definitions(RlxArmEmulator PRIVATE RLX_GUEST="${guest}")
target_compile_options(RlxArmEmulator PRIVATE -O0)
target_link_libraries(RlxArmEmulator PRIVATE RlxCommands)
add_dependencies(RlxArmEmulator RlxArmGuest)
