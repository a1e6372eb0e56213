# A dialect whose definitions start from ${name}Ops.td.
function(rlx_dialect name)
  string(TOLOWER ${name} dialect)
  rlx_mlir_library(${name}Dialect ${ARGN})
  rlx_tablegen(${name}Dialect ${name}Ops.td
    "Dialect.h.inc=-gen-dialect-decls -dialect=${dialect}"
    "Dialect.cpp.inc=-gen-dialect-defs -dialect=${dialect}"
    "Types.h.inc=-gen-typedef-decls -typedefs-dialect=${dialect}"
    "Types.cpp.inc=-gen-typedef-defs -typedefs-dialect=${dialect}"
    "Attrs.h.inc=-gen-attrdef-decls -attrdefs-dialect=${dialect}"
    "Attrs.cpp.inc=-gen-attrdef-defs -attrdefs-dialect=${dialect}"
    Enums.h.inc=-gen-enum-decls Enums.cpp.inc=-gen-enum-defs
    Ops.h.inc=-gen-op-decls Ops.cpp.inc=-gen-op-defs)
endfunction()

rlx_subdirectories()
