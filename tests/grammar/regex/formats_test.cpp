#include "grammar/schema/formats.h"

#include <arpa/inet.h>
#include <gtest/gtest.h>

#include <array>
#include <chrono>
#include <cstdio>

#include "texts.h"

namespace quire::grammar::test {
namespace {

bool is_valid(std::string_view format, const std::string& text) {
  return find_format(format)->language->matches(text);
}

// A random walk. One character in twenty is then dropped or doubled, so that some texts are invalid.
std::string near_sample(const Dfa& dfa, std::mt19937& random) {
  std::string text;
  for (int state = 0; !dfa.accepts[state] || (!dfa.edges_of(state).empty() && random() % 8 != 0);) {
    const auto edges = dfa.edges_of(state);
    const Dfa::Edge edge = edges[random() % edges.size()];
    const std::string character = utf8_of(edge.first + random() % (edge.last - edge.first + 1));
    for (auto copies = random() % 20 == 0 ? random() % 3 : 1; copies > 0; --copies) text += character;
    state = edge.to;
  }
  return text;
}

TEST(Formats, AdmitTheirExamples) {
  struct Examples {
    const char* format;
    std::vector<std::string> valid;
    std::vector<std::string> invalid;
  };
  const std::string uuid = "2eb8aa08-AA98-41ea-b4aa-73b441d16380";
  const Examples all[] = {
      {"date", {"2024-02-29"}, {"2023-02-29", "0000-01-01", "2024-1-1"}},
      {"time", {"08:30:06Z", "23:59:59.283185+05:30"}, {"08:30:06", "24:00:00Z", "23:59:60Z"}},
      {"date-time",
       {"1963-06-19T08:30:06.283Z", "1963-06-19t08:30:06z"},
       {"1990-04-31T15:59:59Z", "1963-06-19"}},
      {"duration", {"P4DT12H30M5S", "P2W", "PT0S", "PT1H30S"}, {"P", "PT", "P1YT", "P1Y2W", "P2D1Y", "PT1D"}},
      {"ipv4", {"192.168.0.1"}, {"256.0.0.1", "01.2.3.4", "1.2.3"}},
      {"ipv6", {"::", "::ffff:1.2.3.4", "1:2:3:4:5:6:7::"}, {"1::2::3", "12345::", "fe80::a%eth1"}},
      {"ipvanyaddress", {"1.2.3.4", "::1"}, {"1.2.3.4/8"}},
      {"ipv4interface", {"1.2.3.4/8", "1.2.3.4"}, {"1.2.3.4/33"}},
      {"ipv6interface", {"2001:db8::1/64"}, {"::1/129"}},
      {"ipvanyinterface", {"1.2.3.4/32", "::1/128"}, {"1.2.3.4/128"}},
      {"ipv4network",
       {"10.0.0.0/8", "10.0.0.0/24", "172.16.0.0/12", "0.0.0.0/0"},
       {"172.16.0.0/11", "1.2.3.4/8"}},
      {"ipv6network", {"2001:db8::/32", "fe80::/10", "::/0", "::1/128"}, {"2001:db8::/28", "::1/127"}},
      {"ipvanynetwork", {"192.168.0.0/16", "2001:db8:0:0:0:0:0:0/48"}, {"192.168.0.1/16"}},
      {"hostname",
       {"localhost", "a-1.example.com", std::string(63, 'a')},
       {"", "-a", "a_b", std::string(64, 'a')}},
      {"idn-hostname", {"example.com", "bücher.de", "例え.テスト"}, {"Ü.de", "ab--c", "a..b"}},
      {"email",
       {"joe.bloggs+x@mail.example.com"},
       {"a@b", "a..b@c.de", "a@b.test", "a@b.c1", std::string(65, 'a') + "@b.de"}},
      {"idn-email", {"a@b.de", "실례@실례.테스트"}, {"실례"}},
      {"name-email",
       {"José A. Li <j@li.es>", R"("Li, J." <j@li.es>)", "j@li.es"},
       {"J <j@li>", "Li, J <j@li.es>"}},
      {"uri",
       {"https://u:p@a.b:8080/c%20?d=e#f", "mailto:a@b.c", "urn:isbn:0", "file:///etc", "ldap://[::1]/c"},
       {"/a", "http://", "http://a b", "http://a:65536", "http://1.2.3.256", "http://a/%zz", "http://a/é"}},
      {"uri-reference", {"", "../a?b", "#c", "//a/b", "a:b"}, {"1a:b", "\\a", "#a#"}},
      {"iri", {"http://ƒøø.ßår/?∂=π#ü"}, {"/é", "http://a b"}},
      {"iri-reference", {"/é", "#ƒ"}, {"\\é"}},
      {"multi-host-uri", {"postgres://u:p@a:1,b:2/db?x=1"}, {"postgres://a,,b"}},
      {"uri-template", {"http://a/{term:1}/{+b}{?c,d*}"}, {"{a", "{}", "{a:0}"}},
      {"uuid", {uuid}, {uuid.substr(1), uuid + "0"}},
      {"uuid4", {uuid}, {"2eb8aa08-aa98-41ea-74aa-73b441d16380"}},
      {"uuid7", {"01890a5d-ac96-774b-bcce-b302099a8057"}, {uuid}},
      {"base64", {"", "YQ==", "YWI=", "+/+/"}, {"YQ", "YR==", "-_-_"}},
      {"base64url", {"YQ==", "-_-_"}, {"+/+/"}},
      {"json-pointer", {"", "/a~0/~1/"}, {"a", "/~2"}},
      {"relative-json-pointer", {"0", "1#", "120/a"}, {"", "01", "/a", "0##"}},
      {"regex", {R"(^(?:[a-z0-9_-]+\.)*\d{2,4}?$)", "a|(b(c))"}, {"(a", "a**", "[z-a]", "a{3,2}", "\\"}},
      {"fraction", {"-3/4", "2", "0.5"}, {"1/0", "1/-2"}},
  };
  for (const auto& [format, valid, invalid] : all) {
    ASSERT_NE(find_format(format), nullptr) << format;
    for (const std::string& text : valid) EXPECT_TRUE(is_valid(format, text)) << format << " " << text;
    for (const std::string& text : invalid) EXPECT_FALSE(is_valid(format, text)) << format << " " << text;
  }
}

TEST(Formats, AreCompiledOnceAndUnknownOnesSayNothing) {
  EXPECT_EQ(find_format("email"), find_format("email"));
  EXPECT_EQ(find_format("email")->max_length, 254);
  EXPECT_EQ(find_format("password"), nullptr);
}

TEST(Formats, DatesAreThoseOfTheCalendar) {
  const auto expect_as_calendar = [](int year, unsigned month, unsigned day) {
    std::array<char, 40> text{};
    std::snprintf(text.data(), text.size(), "%04d-%02u-%02u", year, month, day);
    const auto date = std::chrono::year(year) / std::chrono::month(month) / std::chrono::day(day);
    EXPECT_EQ(is_valid("date", text.data()), date.ok()) << text.data();
  };
  for (int year = 1; year <= 9999; ++year) expect_as_calendar(year, 2, 29);
  for (const int year : {1900, 2000, 2023, 2024})
    for (unsigned month = 0; month <= 13; ++month)
      for (unsigned day = 0; day <= 32; ++day) expect_as_calendar(year, month, day);
}

TEST(Formats, AddressesAreThoseOfInetPton) {
  std::mt19937 random(1);
  for (const auto& [format, family] : {std::pair{"ipv4", AF_INET}, {"ipv6", AF_INET6}}) {
    int invalid = 0;
    for (int round = 0; round < 5000; ++round) {
      const std::string text = near_sample(*find_format(format)->language, random);
      std::array<unsigned char, 16> address{};
      const bool expected = inet_pton(family, text.c_str(), address.data()) == 1;
      invalid += !expected;
      ASSERT_EQ(is_valid(format, text), expected) << text;
    }
    EXPECT_GT(invalid, 100);
  }
}

TEST(Formats, NetworksHaveNoHostBits) {
  std::mt19937 random(2);
  for (const auto& [format, family] : {std::pair{"ipv4network", AF_INET}, {"ipv6network", AF_INET6}}) {
    const int bits = family == AF_INET ? 32 : 128;
    for (int round = 0; round < 5000; ++round) {
      const int used = static_cast<int>(random() % (bits + 1));
      const int prefix = static_cast<int>(random() % (bits + 1));
      std::array<unsigned char, 16> address{};
      for (int bit = 0; bit < used; ++bit)
        if (bit == used - 1 || bit % 16 == 0 || random() % 2 == 0) address[bit / 8] |= 0x80 >> (bit % 8);
      std::array<char, INET6_ADDRSTRLEN> text{};
      inet_ntop(family, address.data(), text.data(), text.size());
      ASSERT_EQ(is_valid(format, text.data() + ("/" + std::to_string(prefix))), used <= prefix)
          << text.data() << " " << prefix;
    }
  }
}

}  // namespace
}  // namespace quire::grammar::test
