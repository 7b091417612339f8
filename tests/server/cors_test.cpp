#include "server/cors.h"

#include <gmock/gmock.h>

#include <map>

namespace quire::server {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::Pair;

const auto kExposed = Pair("Access-Control-Expose-Headers", "Retry-After, X-Request-Id");

HttpRequest preflight(const std::string& origin, const std::string& method = "POST",
                      const std::string& headers = "") {
  const std::map<std::string, std::string> all = {{"Origin", origin},
                                                  {"Access-Control-Request-Method", method},
                                                  {"Access-Control-Request-Headers", headers}};
  return {
      .method = "OPTIONS", .path = "/v1/models", .header = [all](const char* name) { return all.at(name); }};
}

TEST(Cors, IsOffWithoutOrigins) {
  EXPECT_THAT(cors_headers({}, preflight("https://a.test")), IsEmpty());
  EXPECT_FALSE(is_preflight({}, preflight("https://a.test")));
}

TEST(Cors, OnlyAWholeOriginMatches) {
  const CorsOptions options{.origins = {"https://A.test"}};
  EXPECT_THAT(
      cors_headers(options, preflight("https://a.test")),
      ElementsAre(Pair("Vary", "Origin"), Pair("Access-Control-Allow-Origin", "https://a.test"), kExposed));
  for (const char* origin : {"", "null", "*", "http://a.test", "https://a.test:1", "https://a.test.b.test"}) {
    EXPECT_THAT(cors_headers(options, preflight(origin)), ElementsAre(Pair("Vary", "Origin"))) << origin;
  }
}

TEST(Cors, AWildcardBecomesTheOriginWithCredentials) {
  EXPECT_THAT(cors_headers({.origins = {"*"}}, preflight("https://a.test")),
              Contains(Pair("Access-Control-Allow-Origin", "*")));
  EXPECT_THAT(cors_headers({.origins = {"*"}, .credentials = true}, preflight("https://a.test")),
              ElementsAre(Pair("Vary", "Origin"), Pair("Access-Control-Allow-Origin", "https://a.test"),
                          kExposed, Pair("Access-Control-Allow-Credentials", "true")));
}

TEST(Cors, APreflightIsHeldToEachList) {
  const CorsOptions options{.origins = {"https://a.test"}, .methods = {"POST"}, .headers = {"Authorization"}};
  EXPECT_THAT(
      answer_preflight(options, preflight("https://a.test", "POST", "authorization, content-type")).headers,
      Contains(Pair("Access-Control-Allow-Headers", "authorization,content-type")));
  EXPECT_THAT([&] { answer_preflight(options, preflight("https://b.test")); },
              testing::ThrowsMessage<std::invalid_argument>(testing::HasSubstr("--allowed-origins")));
  EXPECT_THAT([&] { answer_preflight(options, preflight("https://a.test", "GET")); },
              testing::ThrowsMessage<std::invalid_argument>(testing::HasSubstr("--allowed-methods")));
  EXPECT_THAT(
      [&] { answer_preflight(options, preflight("https://a.test", "POST", "authorization,x-api-key")); },
      testing::ThrowsMessage<std::invalid_argument>(testing::HasSubstr("'x-api-key'")));
}

}  // namespace
}  // namespace quire::server
