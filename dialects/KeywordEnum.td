#ifndef RLX_KEYWORD_ENUM
#define RLX_KEYWORD_ENUM

include "mlir/IR/EnumAttr.td"

// Each case is [C++ name, spelling].
class KeywordEnum<Dialect dialect, string name, string summary,
                  list<list<string>> cases>
    : I32EnumAttr<name, summary, !foreach(i, !range(cases),
                  I32EnumAttrCase<cases[i][0], i, cases[i][1]>)> {
  let cppNamespace = dialect.cppNamespace;
}

#endif
