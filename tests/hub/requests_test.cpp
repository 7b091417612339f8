#include <gtest/gtest.h>

#include "hub/hub_url.h"
#include "hub/retry.h"

namespace quire {
namespace {

using namespace std::chrono_literals;

TEST(Token, GoesToTheEndpointAndByHttpsToTheHubsOwnHosts) {
  const std::string mirror = "http://mirror.test:8080/hf";
  for (const char* url : {"http://MIRROR.test:8080/a", "https://mirror.test/a",
                          "https://huggingface.co:443/a", "https://hf.co/a"}) {
    EXPECT_TRUE(is_on_hub(mirror, url)) << url;
  }
  for (const char* url : {"http://mirror.test:9000/a", "http://huggingface.co/a", "https://cdn-lfs.hf.co/a",
                          "https://huggingface.co.cdn.test/a", "https://huggingface.co@cdn.test/a",
                          "https://cdn.test/https://hf.co", ""}) {
    EXPECT_FALSE(is_on_hub(mirror, url)) << url;
  }
  EXPECT_FALSE(is_on_hub("https://mirror.test", "http://mirror.test/a"));
}

TEST(Retry, WaitsAsLongAsTheServerAsks) {
  constexpr std::time_t kNow = 1'445'412'450;
  const char* used_up = R"("api";r=7;t=200, "resolvers"; r=0; t=55)";
  EXPECT_EQ(wait_asked_for(503, "120", "", kNow), 120s);
  EXPECT_EQ(wait_asked_for(503, "Wed, 21 Oct 2015 07:28:00 GMT", "", kNow), 30s);
  EXPECT_EQ(wait_asked_for(429, "3", used_up, kNow), 56s);
  EXPECT_EQ(wait_asked_for(503, "3", used_up, kNow), 3s);
  for (const char* unfit :
       {"", "-1", "soon", "Wed, 21 Oct 2015 07:00:00 GMT", R"("api";r=1;t=55)", ";r=0;t="}) {
    EXPECT_EQ(wait_asked_for(429, unfit, unfit, kNow), std::nullopt) << unfit;
  }
}

TEST(Retry, DoublesItsWaitAndGivesUpAfterFiveRetries) {
  Backoff backoff;
  const TransientError dropped("dropped");
  for (const std::chrono::seconds wait : {1s, 2s, 4s, 8s, 8s}) EXPECT_EQ(backoff.after(dropped), wait);
  EXPECT_THROW(backoff.after(dropped), TransientError);
}

}  // namespace
}  // namespace quire
