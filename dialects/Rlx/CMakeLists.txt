rlx_dialect(Rlx RlxFormat)
rlx_tablegen(RlxDialect RlxInterfaces.td
  OpInterfaces.h.inc=-gen-op-interface-decls OpInterfaces.cpp.inc=-gen-op-interface-defs
  TypeInterfaces.h.inc=-gen-type-interface-decls TypeInterfaces.cpp.inc=-gen-type-interface-defs)
