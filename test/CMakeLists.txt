# Clang supplies libFuzzer, reads Metal's kernels and compiles for AArch64.
find_program(RLX_CLANG clang++-22)

rlx_subdirectories()
