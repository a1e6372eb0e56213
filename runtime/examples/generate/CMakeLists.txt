# A project of its own, which uses an installed librlx.
cmake_minimum_required(VERSION 4.4)
project(generate LANGUAGES C)

find_package(rlx 0.1 REQUIRED)
add_executable(generate generate.c)
target_link_libraries(generate PRIVATE rlx::rlx)
