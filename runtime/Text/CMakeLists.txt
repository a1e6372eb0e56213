find_library(PCRE2 NAMES libpcre2-8.a pcre2-8 REQUIRED)
find_library(UTF8PROC NAMES libutf8proc.a utf8proc REQUIRED)
rlx_library(RlxText RlxSupport ${PCRE2} ${UTF8PROC})
rlx_schemas(RlxText)
