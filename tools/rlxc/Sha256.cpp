#include "tools/rlxc/Sha256.h"

#include "runtime/Support/Error.h"
#include "runtime/Support/MappedFile.h"

#include "llvm/ADT/StringExtras.h"

#include <openssl/evp.h>

namespace rlx::tool {

// OpenSSL uses the processor's SHA instructions, and LLVM does not.
std::string computeFileSha256(const std::filesystem::path &path,
                              const std::atomic<bool> &isCancelled) {
  const MappedFile file(path);
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX *)> state(EVP_MD_CTX_new(),
                                                            EVP_MD_CTX_free);
  bool isOk = EVP_DigestInit(state.get(), EVP_sha256());
  for (auto remaining = file.bytes();
       isOk && !remaining.empty() && !isCancelled;) {
    size_t count = std::min(remaining.size(), size_t{16} << 20);
    isOk = EVP_DigestUpdate(state.get(), remaining.data(), count);
    remaining = remaining.subspan(count);
  }
  std::array<uint8_t, 32> hash{};
  if (!isOk || !EVP_DigestFinal(state.get(), hash.data(), nullptr))
    fail({.file = path, .hint = "check OPENSSL_CONF"},
         "OpenSSL cannot hash it");
  return llvm::toHex(hash, /*LowerCase=*/true);
}

} // namespace rlx::tool
