#include "runtime/Server/Generation/RandomId.h"

#include <mutex>
#include <random>

namespace rlx::server {

uint64_t generateSeed() {
  static std::mutex mutex;
  static std::mt19937_64 random = [] {
    std::random_device device;
    std::seed_seq seeds{device(), device(), device(), device()};
    return std::mt19937_64(seeds);
  }();
  const std::scoped_lock lock(mutex);
  return random();
}

std::string generateId(size_t length) {
  constexpr std::string_view kAlphabet =
      "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  std::string id(length, ' ');
  for (char &character : id)
    character = kAlphabet[generateSeed() % kAlphabet.size()];
  return id;
}

} // namespace rlx::server
