// Each format is a regex for the texts that its standard, jsonschema, pydantic and ajv-formats all accept.
#include "grammar/schema/formats.h"

#include <climits>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>

#include "grammar/regex/regex.h"

namespace quire::grammar {
namespace {

using std::string;
using std::to_string;

string group(const string& pattern) { return "(" + pattern + ")"; }
string times(const string& pattern, int min, int max) {
  return group(pattern) + "{" + to_string(min) + "," + to_string(max) + "}";
}
string times(const string& pattern, int count) { return times(pattern, count, count); }

// The decimal numbers from `least` to `most` in steps of `step`.
string numbers(int least, int most, int step = 1) {
  string pattern;
  for (int number = least; number <= most;) {
    const int tens = number / 10;
    pattern += (pattern.empty() ? "" : "|") + (tens == 0 ? "" : to_string(tens)) + "[";
    for (; number <= most && number / 10 == tens; number += step) pattern += to_string(number % 10);
    pattern += "]";
  }
  return group(pattern);
}

// Dates and times. Python has neither a year 0 nor leap seconds.

string full_date() {
  const string multiple_of_4 = "(0[48]|[2468][048]|[13579][26])";
  const string leap_year = group(R"(\d\d)" + multiple_of_4 + "|" + multiple_of_4 + "00");
  const string day = R"(((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))";
  return group(R"((?!0000)\d{4}-)" + day + "|" + leap_year + "-02-29");
}

string full_time() {
  return R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?([Zz]|[+-]([01]\d|2[0-3]):[0-5]\d))";
}

// The counts of digits keep it within pydantic's range.
string duration() {
  return R"(P(\d{1,7}W|(?!$)(\d{1,6}Y)?(\d{1,6}M)?(\d{1,8}D)?(T(?!$)(\d{1,5}H)?(\d{1,7}M)?(\d{1,9}S)?)?))";
}

// IP addresses.

constexpr const char* kOctet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
constexpr const char* kHex = "[0-9A-Fa-f]";

string ipv4() { return kOctet + times(string(R"(\.)") + kOctet, 3); }

string ipv6() {
  const string h16 = times(kHex, 1, 4);
  string pattern = times(h16 + ":", 6) + group(h16 + ":" + h16 + "|" + ipv4());
  for (int before = 0; before <= 7; ++before) {  // `::` stands for at least one group.
    pattern += "|" + (before == 0 ? ":" : times(h16 + ":", before)) + ":";
    if (before == 7) break;
    const string mapped = before <= 5 ? "|" + times(h16 + ":", 0, 5 - before) + ipv4() : "";
    pattern += group(times(h16 + ":", 0, 6 - before).append(h16).append(mapped)) + "?";
  }
  return group(pattern);
}

string ipv4_interface() { return ipv4() + "(/" + numbers(0, 32) + ")?"; }
string ipv6_interface() { return ipv6() + "(/" + numbers(0, 128) + ")?"; }

// A network has no bit set after its prefix.
string ipv4_network() {
  string pattern = ipv4() + R"(|0\.0\.0\.0/0)";
  for (int octets = 1; octets <= 4; ++octets) {
    string ends;
    for (int zeros = 0; zeros < 8; ++zeros) {
      ends += (zeros == 0 ? "" : "|") + numbers(0, 255, 1 << zeros) + times(R"(\.0)", 4 - octets) + "/" +
              to_string(8 * octets - zeros);
    }
    pattern += "|" + times(kOctet + string(R"(\.)"), octets - 1) + group(ends);
  }
  return group(pattern);
}

// Groups after `::` are taken only with the prefix 128.
string ipv6_network() {
  constexpr const char* kDigitsByTrailingZeros[] = {"[13579BDFbdf]", "[26AEae]", "[4Cc]", "8"};
  const auto zeros_after = [](int groups) {
    const string zero = ":0(000)?";
    return group(times(zero, 8 - groups) + (groups < 8 ? "|" + times(zero, 0, 7 - groups) + "::" : ""));
  };
  string pattern = ipv6() + "(/128)?|(::|0" + zeros_after(1) + ")/" + numbers(0, 128);
  for (int groups = 1; groups <= 8; ++groups) {  // Up to the last that is not zero.
    string ends;
    for (int zeros = 0; zeros < 16; ++zeros) {
      ends += (zeros == 0 ? "" : "|") + times(kHex, 0, 3 - zeros / 4) + kDigitsByTrailingZeros[zeros % 4] +
              string(zeros / 4, '0') + zeros_after(groups) + "/" + numbers(16 * groups - zeros, 128);
    }
    pattern += "|" + times(times(kHex, 1, 4) + ":", groups - 1) + group(ends);
  }
  return group(pattern);
}

// Host names and email addresses.

constexpr int kMaxHostLength = 253;
constexpr int kMaxEmailLength = 254;

// Letters that IDNA takes in any order. Punycode spends more on each of the second kind.
constexpr const char* kSmallLetters = "ß-öø-ÿāăąćčďđēėęěğīįıķļľłńņňőœřśşšťūůűųźżžά-ώа-џ";
constexpr const char* kSyllables = "ぁ-ゖァ-ヺー一-龥가-힣";

string label(int max_length = 63) {
  return "[A-Za-z0-9](" + times("[A-Za-z0-9-]", 0, max_length - 2) + "[A-Za-z0-9])?";
}

// IDNA keeps `--` in the third and fourth place for Punycode, which no regex can check.
string unreserved(const string& label) { return R"((?![^.]{2}--))" + label; }

string hostname(const string& label) { return group(label + R"(\.)") + R"(*(?!\d+$))" + label; }

// Short enough that four of them fit a host name as Punycode.
string idn_label() {
  const auto made_of = [](const string& letters, int max_length) {
    const string letter = "[a-z0-9" + letters + "]";
    return letter + group(times(letter + "|-", 0, max_length - 2) + letter) + "?";
  };
  return unreserved(group(label(62) + "|" + made_of(kSmallLetters, 20) + "|" + made_of(kSyllables, 12)));
}

string idn_hostname() {
  return hostname(unreserved(label())) + "|" + times(idn_label() + R"(\.)", 0, 3) + idn_label();
}

constexpr const char* kAtext = R"(\w!#$%&'*+/=?^`{|}~\-)";

string local_part(const string& letters, int max_length) {
  const string atom = "[" + (kAtext + letters) + "]+";
  return "(?=" + times("[^@]", 1, max_length) + "@)" + atom + group(R"(\.)" + atom) + "*@";
}

// pydantic refuses special-use domains, and those that do not end in a letter.
string top_level_domain() {
  const string end = "(?![A-Za-z0-9-])";
  return "(?!(?i:arpa|invalid|local|localhost|onion|test)" + end + ")(?=[A-Za-z0-9-]*[A-Za-z]" + end + ")" +
         unreserved(label());
}

string email() {
  return local_part("", 64) + group(unreserved(label()) + R"(\.)") + "+" + top_level_domain();
}

string idn_email() {
  return email() + "|" + local_part(string(kSmallLetters) + kSyllables, 21) +
         times(idn_label() + R"(\.)", 1, 2) + idn_label();
}

string name_email() {
  const string word = "[" + string(kAtext) + ".À-ÖØ-öø-ɏΑ-ΡΣ-ώЀ-ҁ" + kSyllables + "]+";
  const string name = group(word + "( " + word + R"()*|"[^"\\\x00-\x1F]+")");
  return email() + "|" + name + " ?<" + email() + ">";
}

// URIs. `letters` are those that an IRI adds.

constexpr const char* kScheme = "[A-Za-z][A-Za-z0-9+.-]*";
constexpr const char* kIriLetters =
    R"(\xA0-\uD7FF\uF900-\uFDCF\uFDF0-\uFFEF\u{10000}-\u{1FFFD}\u{20000}-\u{2FFFD})";

string uri_char(const string& others) {
  return R"(([\w.~!$&'()*+;=\-)" + others + "]|%" + times(kHex, 2) + ")";
}
string path_char(const string& letters = "") { return uri_char(",:@/" + letters); }
string absolute_path(const string& letters = "") { return "(/" + path_char(letters) + "*)?"; }

string query_and_fragment(const string& letters = "") {
  const string text = path_char("?" + letters) + "*";
  return R"((\?)" + text + ")?(#" + text + ")?";
}

// RFC 3986 and RFC 3987.
string reference(const string& letters, bool may_be_relative) {
  const string host = group(R"(\[)" + ipv6() + R"(\]|)" + uri_char("," + letters) + "*");
  const string network_path =
      "//(" + uri_char(",:" + letters) + "*@)?" + host + R"((:\d*)?)" + absolute_path(letters);
  const string path = group(network_path + "|(?!//)" + path_char(letters) + "*");
  return group(kScheme + string(may_be_relative ? ":|(?![^/?#]*:)" : ":")) + path +
         query_and_fragment(letters);
}

// pydantic parses as a browser does: a name that ends in a number must be an address, and Punycode must
// decode.
string browser_host() {
  const string label = R"((?![Xx][Nn]--)[\w~-]+)";
  const string number = R"((\d+|0[Xx][0-9A-Fa-f]*)(?![\w~-]))";
  return group(ipv4() + R"(|\[)" + ipv6() + R"(\]|()" + label + R"(\.)*(?!)" + number + ")" + label +
               R"(\.?)");
}

string port() { return R"((:(\d{1,4}|[0-5]\d{4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5]))?)"; }

string uri() {
  const string server =
      "(?!(?i:file):)" + (kScheme + ("://(" + uri_char(",:"))) + "*@)?" + browser_host() + port();
  const string file = "(?i:file):(//" + browser_host() + "?|(?!//))/" + path_char() + "*";
  const string hostless = "(?!(?i:https?|wss?|ftp|file):)" + (kScheme + (":(///|(?!//)" + path_char())) + ")";
  return group(server + absolute_path() + "|" + file + "|" + hostless + path_char() + "*") +
         query_and_fragment();
}

string multi_host_uri() {
  const string server = "(" + uri_char(":") + "*@)?" + browser_host() + port();
  return "(?!(?i:file):)" + (kScheme + ("://" + server)) + "(," + server + ")*" + absolute_path() +
         query_and_fragment();
}

string uri_template() {
  const string literal = R"([!#$&(-;=?-\[\]_a-z~)" + string(kIriLetters) + "]|%" + times(kHex, 2);
  const string variable = R"(\w+(:[1-9]\d{0,2}|\*)?)";
  return group(literal + R"(|\{[+#./;?&]?)" + variable + "(," + variable + R"()*\})") + "*";
}

// The rest.

string uuid(const string& version, const string& variant) {
  return times(kHex, 8) + "-" + times(kHex, 4) + "-" + version + times(kHex, 3) + "-" + variant +
         times(kHex, 3) + "-" + times(kHex, 12);
}

template <int kVersion>
string versioned_uuid() {
  return uuid(to_string(kVersion), "[89ABab]");
}

// With padding, and with zeros in the bits that are left over.
string base64(const string& last_two_digits) {
  const string digit = "[A-Za-z0-9" + last_two_digits + "]";
  return group(times(digit, 4)) + "*(" + digit + "[AQgw]==|" + digit + digit + "[AEIMQUYcgkosw048]=)?";
}

constexpr const char* kJsonPointer = "(/([^~]|~[01])*)?";

// Regexes that JavaScript and Python both compile, with groups three deep.
string portable_regex() {
  const string escape = R"(\\[dDsSwWnrt!-/:;=?@\[-^`{-~])";
  const string range = R"(a-[a-z]|[a-z]-z|A-[A-Z]|[A-Z]-Z|0-\d|1-[1-9]|\d-9)";
  const string item = group(range + "|" + escape + R"(|[^\\\[\]\-&~]|&(?!&)|~(?!~))");
  const string brackets = R"(\[\^?(?!\^)(-?)" + item + R"(+-?|-)\])";
  string counts = R"(\d{1,3},?|\d,[1-9]\d{1,2}|\d\d,[1-9]\d\d)";
  for (int digit = 0; digit <= 9; ++digit) counts += "|" + to_string(digit) + "," + numbers(digit, 9);
  const string quantifier = R"((([*+?]|\{()" + counts + R"()\})\??)?)";
  const string atom = R"([^\\\[\](){}*+?|^$]|)" + escape + "|" + brackets;
  string pattern;
  for (int depth = 0; depth <= 3; ++depth) {
    const string nested = depth == 0 ? "" : R"(|\((\?:)?)" + pattern + R"(\))";
    pattern = group(group(atom + nested).append(quantifier) + R"(|[|^$]|\\[bB])") + "*";
  }
  return pattern;
}

class LazyFormat {
 public:
  LazyFormat(string (*pattern)(), int max_length) : pattern_(pattern), format_{nullptr, max_length} {}

  const Format& get() {
    std::call_once(once_, [&] {
      Budget unlimited(INT64_MAX, "");
      format_.language = compile_regex(pattern_(), Match::kWhole, unlimited);
    });
    return format_;
  }

 private:
  string (*pattern_)();
  Format format_;
  std::once_flag once_;
};

std::map<std::string_view, LazyFormat> all_formats() {
  std::map<std::string_view, LazyFormat> formats;
  const auto add = [&](std::string_view name, string (*pattern)(), int max_length = INT_MAX) {
    formats.try_emplace(name, pattern, max_length);
  };
  add("date", full_date);
  add("time", full_time);
  add("date-time", [] { return full_date() + "[Tt]" + full_time(); });
  add("duration", duration);
  add("ipv4", ipv4);
  add("ipv6", ipv6);
  add("ipvanyaddress", [] { return ipv4() + "|" + ipv6(); });
  add("ipv4interface", ipv4_interface);
  add("ipv6interface", ipv6_interface);
  add("ipvanyinterface", [] { return ipv4_interface() + "|" + ipv6_interface(); });
  add("ipv4network", ipv4_network);
  add("ipv6network", ipv6_network);
  add("ipvanynetwork", [] { return ipv4_network() + "|" + ipv6_network(); });
  add("hostname", [] { return hostname(label()); }, kMaxHostLength);
  add("idn-hostname", idn_hostname, kMaxHostLength);
  add("email", email, kMaxEmailLength);
  add("idn-email", idn_email, kMaxEmailLength);
  add("name-email", name_email, kMaxEmailLength);
  add("uri", uri);
  add("uri-reference", [] { return reference("", true); });
  add("iri", [] { return reference(kIriLetters, false); });
  add("iri-reference", [] { return reference(kIriLetters, true); });
  add("multi-host-uri", multi_host_uri);
  add("uri-template", uri_template);
  add("uuid", [] { return uuid(kHex, kHex); });
  add("uuid1", versioned_uuid<1>);
  add("uuid2", versioned_uuid<2>);
  add("uuid3", versioned_uuid<3>);
  add("uuid4", versioned_uuid<4>);
  add("uuid5", versioned_uuid<5>);
  add("uuid6", versioned_uuid<6>);
  add("uuid7", versioned_uuid<7>);
  add("uuid8", versioned_uuid<8>);
  add("base64", [] { return base64("+/"); });
  add("base64url", [] { return base64("_-"); });
  add("json-pointer", [] { return string(kJsonPointer); });
  // jsonschema refuses any digit after a 0.
  add("relative-json-pointer", [] { return "(0|[1-9]{1,8}0?)(#|" + string(kJsonPointer) + ")"; });
  add("regex", portable_regex);
  add("fraction", [] { return string(R"(-?\d{1,40}(/[1-9]\d{0,39}|\.\d{1,40})?)"); });
  return formats;
}

}  // namespace

const Format* find_format(std::string_view name) {
  static auto formats = all_formats();
  const auto entry = formats.find(name);
  return entry == formats.end() ? nullptr : &entry->second.get();
}

}  // namespace quire::grammar
