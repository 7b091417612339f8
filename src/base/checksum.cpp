#include "base/checksum.h"

#include <openssl/core_names.h>
#include <openssl/evp.h>

#include "base/error.h"

namespace quire {

// GMAC with a fixed key: a polynomial hash, which CPUs have instructions for.
Checksum checksum_of(std::span<const std::byte> bytes) {
  const std::array<std::uint8_t, 16> key{};
  std::array<std::uint8_t, 12> nonce{};
  const std::array parameters{
      OSSL_PARAM_construct_octet_string(OSSL_MAC_PARAM_IV, nonce.data(), nonce.size()),
      OSSL_PARAM_construct_end()};
  Checksum sum{};
  if (!EVP_Q_mac(nullptr, "GMAC", nullptr, "AES-128-GCM", parameters.data(), key.data(), key.size(),
                 reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), sum.data(), sum.size(),
                 nullptr)) {
    fail("OpenSSL could not compute GMAC");
  }
  return sum;
}

}  // namespace quire
