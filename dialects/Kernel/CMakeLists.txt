rlx_dialect(Kernel)
