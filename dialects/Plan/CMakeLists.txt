rlx_dialect(Plan KernelDialect RlxFormat)
