# By path, since a Mac's compiler does not search Homebrew's directories.
find_library(XXHASH xxhash REQUIRED)
find_library(ZSTD zstd REQUIRED)
rlx_library(RlxFormat RlxSupport ${XXHASH} ${ZSTD})
rlx_schemas(RlxFormat)
