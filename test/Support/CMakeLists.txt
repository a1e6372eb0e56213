rlx_subdirectories()
